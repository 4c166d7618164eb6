"""The files that a name on the command line stands for."""

import glob
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from vamp_recon.errors import InputError, listed

TIFF_SUFFIXES, MRC_SUFFIXES = (".tif", ".tiff"), (".mrc", ".mrcs", ".st", ".ali")
_PICTURE_SUFFIXES = (*TIFF_SUFFIXES, ".png")
ANGLE_RANGE = re.compile(":".join([r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"] * 2))
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def split_name(text: str) -> tuple[Path, str | None]:
    """FILE, or FILE:VARIABLE. BART names its files without their suffix."""
    path, _, variable = (text, "", "") if Path(text).exists() or ":" not in text else text.rpartition(":")
    pair = Path(f"{path}.cfl")
    return pair if pair.exists() and not Path(path).exists() else Path(path), variable or None


def relative_name(path: Path, holder: Path) -> str:
    """How the file `holder` records `path`."""
    return os.path.relpath(path.resolve(), holder.resolve().parent)


def moved_name(text: str, old: Path, new: Path) -> str:
    """FILE[:VARIABLE] as seen from the folder `old`, named from the folder `new`. A range of angles stays as it is."""
    if ANGLE_RANGE.fullmatch(text):
        return text
    path, variable = split_name(str(old / text))
    return os.path.relpath(path.resolve(), new.resolve()) + f":{variable}" * bool(variable)


def is_cfl(path: Path) -> bool:
    return path.suffix.lower() in (".cfl", ".hdr")


def is_picture(path: Path) -> bool:
    """Whether it holds only frames, with no names."""
    return path.suffix.lower() in (*_PICTURE_SUFFIXES, *MRC_SUFFIXES, ".xtekct")


def is_many(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and any(sign in str(path) for sign in "*?["))


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts 2 before 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def files_named(path: Path) -> list[Path]:
    """The file, with its other half for BART; or a folder's pictures, or those that match a pattern."""
    if not is_many(path):
        return [path.with_suffix(suffix) for suffix in (".cfl", ".hdr")] if is_cfl(path) else [path]
    if path.is_dir():
        found = [
            each
            for each in path.iterdir()
            if each.suffix.lower() in _PICTURE_SUFFIXES and not each.name.startswith(".")
        ]
    else:  # a folder that exists is taken as it is written, brackets and all
        folder = next(each for each in path.parents if each.is_dir())
        found = [folder / each for each in glob.glob(str(path.relative_to(folder)), root_dir=folder)]
    return sorted(found, key=natural_order)


def require_even_numbering(paths: list[Path], mend: str) -> None:
    """Refuse files that are to be taken as evenly spaced, if their names say that they are not one whole series."""
    names = [f"{path.parent.name}/{path.stem}" for path in paths]
    if len({_NUMBER.sub("#", name) for name in names}) > max(len(names) / 2, 2):  # a hash follows the number
        names = [re.sub(r"(\d+).*", r"\1", path.stem) for path in paths]
    stems = [_NUMBER.sub("#", name) for name in names]
    usual = Counter(stems).most_common(1)[0][0]
    if strays := [path.name for path, stem in zip(paths, stems, strict=True) if stem != usual]:
        model = paths[stems.index(usual)]
        pattern = model.with_name(_NUMBER.sub("*[0-9]", model.stem) + model.suffix)
        raise InputError(
            f"{listed(strays, 3)} and {model.name} are not named as one series; choose its files with a pattern, such "
            f"as '{pattern}', or {mend}"
        )
    numbers = np.array([_NUMBER.findall(name) for name in names], float).T
    counters = [each for each in numbers if np.ptp(each) > 0]  # a name may hold a time or an angle too
    gaps = [np.flatnonzero(abs(np.diff(each) / (np.median(np.diff(each)) or np.nan) - 1) >= 0.5) for each in counters]
    gaps = [each for each, counter in zip(gaps, counters, strict=True) if np.median(np.diff(counter))]
    if gaps and (fewest := min(gaps, key=len)).size:
        before, after = paths[fewest[0]], paths[fewest[0] + 1]
        raise InputError(
            f"the files' numbers jump from {before.name} to {after.name}, so some are missing; restore them, or {mend}"
        )
