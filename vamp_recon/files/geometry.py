"""What a problem file says of where its signal lies. A run only hands it on, for `export`."""

from dataclasses import dataclass, replace

import numpy as np

from vamp_recon.containers.fields import Group
from vamp_recon.errors import InputError


@dataclass(frozen=True)
class Geometry:
    unit: str | None = None  # of the spacing
    slice_spacing: float | None = None  # between the items of a batch
    slices: int | None = None  # how many items in a row make one stack
    affine: list[list[float]] | None = None  # from (column, row, slice, 1) to NIfTI's right, front and up
    bart_items: list[int] | None = None  # BART's dimensions, of the axes that the items came from
    bart_space: list[int] | None = None  # and the ones among its first three that the signal lay along
    hyperstack: list[int] | None = None  # the positions, times and channels that the items run over, slowest first
    rows_run_up: bool = False  # as they do in MRC

    @classmethod
    def read(cls, group: Group | None, version: float) -> "Geometry":
        if group is None:
            return cls()
        unit, spacing, slices, affine, *lists, up = map(group.optional, cls.__dataclass_fields__)
        if affine and (affine.shape != (4, 4) or not np.linalg.det(affine.reals())):
            raise InputError(f"{affine.name} must be an invertible 4×4 matrix")
        bart_items, bart_space, hyperstack = (each.integers().tolist() if each else None for each in lists)
        if hyperstack and (len(hyperstack) != 3 or min(hyperstack) < 1):
            raise InputError(f"{group.name}/hyperstack must count the positions, the times and the channels")
        if bart_space and not set(bart_space) <= {0, 1, 2}:
            raise InputError(f"{group.name}/bart_space must name axes from 0 to 2")
        return cls(
            unit.word() if unit else None,
            abs(spacing.scalar()) if spacing else None,
            max(int(slices.scalar()), 1) if slices else None,
            affine.reals().tolist() if affine else None,
            bart_items,
            bart_space,
            hyperstack,
            bool(up and up.flag()),
        ).migrated(version)

    def migrated(self, version: float) -> "Geometry":
        """In format version 2, only a tilt series from MRC was measured in nanometres."""
        return replace(self, rows_run_up=True) if version == 2 and self.unit == "nm" else self
