"""Angles in a text file: one a line, all on one line, or a column of a table."""

import re
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

_WITH_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_ANGLE, _UNIT = (
    re.compile(r"angle|theta|tilt|rot", re.IGNORECASE),
    re.compile(r"(?<![a-z])(deg|°|rad(?!io))", re.IGNORECASE),
)


def _counts_up(values: Array) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_ordered(values: Array) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def _has_decimal_commas(lines: list[str], heading: str) -> bool:
    """A line such as 3,45 may also be an index and a whole angle, which the heading or the other lines tell."""
    names = [name for name in heading.split(",") if _ANGLE.search(name) or (name and not _UNIT.search(name))]
    if len(names) > 1 and all(line.count(",") == len(names) - 1 and not {";", "\t"} & set(line) for line in lines):
        return False
    words = [word for line in lines for word in re.findall(r'[^\s;:"]+', line)]
    if not all(_WITH_COMMA.fullmatch(word) or not {",", "."} & set(word) for word in words):
        return False
    if len(words) > len(lines) or not all("," in word for word in words):
        return True
    wholes, rests = zip(*(word.split(",") for word in words), strict=True)
    if len(wholes) < 3 or (np.diff(np.array(wholes, float)) != 1).any():
        return True
    is_decimal = len(set(map(len, rests))) == 1
    if is_decimal == _is_ordered(np.array(rests, float)):
        raise InputError(f"{words[1]!r} may have a decimal comma or be an index and an angle; write the angles alone")
    return is_decimal


def _first_values(lines: list[str]) -> int:
    """The first line that starts with a number; or else, as in a table of files, the first with one in a later cell."""
    patterns = r"""^[\s"'\[]*[-+]?\.?\d""", r"""[\t;,][\s"]*[-+]?\.?\d"""
    return next((at for each in patterns for at, line in enumerate(lines) if re.search(each, line)), len(lines))


def _column(rows: list[list[str]], heading: str) -> Array:
    is_table = re.search(r"[\t;,]", heading := heading.strip("\t;, ")) is not None
    names = re.split(r"[\t;,]", heading) if is_table else re.sub(r"\s+[(\[]", "(", heading).split()
    named, widths = [at for at, name in enumerate(names) if _ANGLE.search(name)], set(map(len, rows))
    if len(named) == 1 and widths == {len(names)} and len(rows) > 1:
        return np.array([float(row[named[0]]) for row in rows])
    flat = np.array([float(word) for row in rows for word in row])
    if is_table and named and named[0] and _counts_up(np.array([float(row[0]) for row in rows])):
        raise InputError(f"has {len(names)} headings, but not as many values in every line")
    if len(rows) == 1 or len(flat) == len(rows):
        return flat
    if widths == {2} and _counts_up(flat[::2]):
        return flat[1::2]
    if not _is_ordered(flat):  # one list may be wrapped over several lines
        raise InputError("has several columns; head one of them 'angle', or keep only the angles")
    return flat


def angles_in(path: Path) -> tuple[Array, str | None]:
    """The angles, and their unit if the heading or the suffix gives one."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--angles {path} must be a list of numbers in UTF-8 ({error})") from error
    lines = [line for line in text.splitlines() if line.strip(" \t;,")]
    first = _first_values(lines)
    # Nikon's _ctdata.txt has other numbers above its table's heading.
    first = max((at + 1 for at, line in enumerate(lines[:-1]) if line.startswith("Projection\t")), default=first)
    heading = lines[first - 1].lstrip("# ") if first else ""
    lines = [kept for line in lines[first:] if (kept := line.partition("#")[0].strip())]
    try:
        if not lines:
            raise InputError("holds no numbers")
        if _has_decimal_commas(lines, heading):
            lines = [line.replace(",", ".") for line in lines]
        angles = _column([re.findall(r'[^\s,;:"\[\]]+', line) for line in lines], heading)
    except ValueError as error:
        raise InputError(f"--angles {path}: {error}") from error
    units = {"rad" if unit.lower() == "rad" else "deg" for unit in _UNIT.findall(heading)}
    return angles, units.pop() if len(units) == 1 else "deg" if path.suffix.lower().endswith(("tlt", ".ang")) else None
