"""A raw CT scan, whatever file it came from, and the options that any source may need."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import ArrayField, Field
from vamp_recon.containers.frames import Frames
from vamp_recon.containers.hdf5_fields import DatasetField
from vamp_recon.errors import InputError
from vamp_recon.instruments.ct.angles import angles_in, radians
from vamp_recon.instruments.request import Request, split_name

PROJECTIONS = ("view", "row", "column")
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "µm": 1e-3, "micron": 1e-3, "microns": 1e-3, "nm": 1e-6}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class RawScan:
    projections: Frames
    angles: Array  # in radians
    flats: Frames | float | None = None
    darks: Frames | float = 0.0
    centre: float | None = None  # as the file gives it
    is_offset: bool = False  # the file says that the axis is near the detector's edge
    flips: tuple[bool, bool] = (False, False)  # of the rows, and of the columns
    pitch: float | None = None
    distances: tuple[float, float] | None = None  # from the source to the axis, and to the detector
    unit: str | None = None  # of those lengths
    is_batch: bool = False  # its rows are not neighbours
    holds: str | None = None  # transmission or integrals, where the format says


def attribute(field: Field, name: str) -> Field | None:
    value = field.dataset.attrs.get(name) if isinstance(field, DatasetField) else None
    return None if value is None else ArrayField(f"{field.name}@{name}", value)


def millimetres(field: Field | None, usual_unit: str | None = None) -> float | None:
    """A length that is positive, and in a unit that is known."""
    if field is None or field.size != 1:
        return None
    factor = _MILLIMETRES.get(units.word() if (units := attribute(field, "units")) else usual_unit or "")
    length = float(field.numbers().item())
    return length * factor if factor and 0 < length < np.inf else None


def angle_range(request: Request) -> tuple[float, float] | None:
    match = re.fullmatch(f"({_NUMBER}):({_NUMBER})", request.arrays.get("angles", ""))
    return (float(match[1]), float(match[2])) if match else None


def angles_of(
    request: Request, stored: Field | Path | None, counts: tuple[int, ...], usual_unit: str | None = None
) -> Array | None:
    """In radians, from --angles or else from the scan. There should be as many as one of `counts`."""
    if ends := angle_range(request):
        stored = ArrayField("--angles", np.linspace(*ends, counts[0], endpoint=False))
        usual_unit = "degrees" if abs(ends[1] - ends[0]) > 4.01 * np.pi else None
    elif text := request.arrays.get("angles"):
        path = split_name(text)[0]
        stored = (
            path if path.suffix.lower() in (".txt", ".csv", ".tlt", ".rawtlt", ".dat") else request.optional("angles")
        )
    if isinstance(stored, Path):
        usual_unit = "degrees" if stored.suffix.lower().endswith("tlt") else usual_unit
        stored = ArrayField("--angles", angles_in(stored, counts))
    if stored is None:
        return None
    units = attribute(stored, "units")
    if (unit := request.angle_unit or (units.word() if units else usual_unit)) is None:
        raise InputError(f"{stored.name} does not say its unit; pass --angle-unit degrees or radians")
    return radians(stored.vector(real=True), unit, f"the unit of {stored.name} (see --angle-unit)")
