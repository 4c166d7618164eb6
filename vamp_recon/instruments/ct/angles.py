"""The unit of view angles."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

_GOLDEN_STEPS = np.pi * np.array([0.6180340, 0.3819660, 0.7639320])


def radians(angles: Array, unit: str, name: str = "/operator/angle_unit") -> Array:
    """The angles in radians, unless they are plainly in the other unit than `unit` says.

    Their span tells, since a stage that turns on and on starts each scan anywhere.
    """
    angles = angles.astype(float)
    span = float(np.ptp(angles))
    if len(angles) > 1 and span == 0:
        raise InputError(
            f"the angles are all {angles[0]:g}, so the scan has one view; give the real ones (see --angles)"
        )
    if unit in ("degrees", "degree", "deg"):
        if len(angles) > 7 and 1.5 < span < 2.01 * np.pi:
            raise InputError(f"{name} says degrees, but the angles only span {span:.4g}; they look like radians")
        return np.deg2rad(angles)
    if unit not in ("radians", "radian", "rad"):
        raise InputError(f"{name} is {unit!r}; use degrees or radians")
    golden = len(angles) > 1 and np.isclose(np.median(abs(np.diff(angles))), _GOLDEN_STEPS, atol=1e-3).any()
    if 4.01 * np.pi < span <= 720 and not golden:
        raise InputError(
            f"{name} says radians, but the angles span {span:.4g}; they look like degrees. "
            "If they really are radians, reduce them modulo 2π"
        )
    return angles
