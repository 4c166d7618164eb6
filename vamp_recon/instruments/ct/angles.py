"""View angles: their unit, and lists of them in text files."""

import re
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

_GOLDEN_STEPS = np.pi * np.array([0.6180340, 0.3819660, 0.7639320])


def radians(angles: Array, unit: str, name: str = "/operator/angle_unit") -> Array:
    """The angles in radians, unless they are plainly in the other unit than `unit` says."""
    reach, angles = float(abs(angles).max()), angles.astype(float)
    if len(angles) > 1 and np.ptp(angles) == 0:
        raise InputError(
            f"the angles are all {angles[0]:g}, so the scan has one view; give the real ones (see --angles)"
        )
    if unit in ("degrees", "degree", "deg"):
        if len(angles) > 7 and np.ptp(angles) > 1.5 and reach < 2.01 * np.pi:
            raise InputError(f"{name} says degrees, but the angles only reach {reach:.4g}; they look like radians")
        return np.deg2rad(angles)
    if unit not in ("radians", "radian", "rad"):
        raise InputError(f"{name} is {unit!r}; use degrees or radians")
    golden = len(angles) > 1 and np.isclose(np.median(abs(np.diff(angles))), _GOLDEN_STEPS, atol=1e-3).any()
    if 4.01 * np.pi < reach <= 720 and not golden:
        raise InputError(
            f"{name} says radians, but the angles reach {reach:.4g}; they look like degrees. "
            "If they really are radians, reduce them modulo 2π"
        )
    return angles


def angles_in(path: Path, counts: tuple[int, ...]) -> list[float]:
    """The numbers in a text file, of which there must be one of `counts`: the views, first."""
    try:
        lines = [line.partition("#")[0] for line in path.read_text("utf-8-sig").splitlines()]
        rows = [row for line in lines if (row := [float(word) for word in re.findall(r"[^\s,;]+", line)])]
    except (OSError, ValueError) as error:
        raise InputError(f"--angles {path} must be a UTF-8 list of numbers, with no heading ({error})") from error
    angles = [angle for row in rows for angle in row]
    if len(angles) in counts:
        return angles
    if not angles:
        raise InputError(f"--angles {path} is empty, but needs an angle for each of the {counts[0]} views")
    words, causes = re.findall(r"[^\s;]+", " ".join(lines)), []
    if len(rows) > 1 and min(map(len, rows)) > 1:
        is_index = (np.diff([row[0] for row in rows]) == 1).all()
        causes.append(f"it has {'an index column' if is_index else 'several columns'}, so keep only the angles")
    if len(angles) > len(words) > 1 and all(re.fullmatch(r"-?\d+(,\d+)?", word) for word in words):
        causes.append("it has decimal commas, so write points in their place")
    raise InputError(
        f"--angles {path} holds {len(angles)} numbers, but there are {counts[0]} views"
        + (f"; it looks as if {', or '.join(causes)}" if causes else "")
    )
