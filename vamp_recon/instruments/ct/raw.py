"""A raw CT scan, whatever file it came from, and the options that any source may need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import ArrayField, Field
from vamp_recon.containers.frames import Frames
from vamp_recon.containers.hdf5_fields import DatasetField
from vamp_recon.containers.paths import ANGLE_RANGE, split_name
from vamp_recon.errors import InputError
from vamp_recon.instruments.ct.angle_lists import angles_in
from vamp_recon.instruments.ct.angles import radians
from vamp_recon.instruments.request import Request
from vamp_recon.units import length_in

PROJECTIONS = ("view", "row", "column")
NEGLIGIBLE = 0.25  # pixels, by which a part of the geometry may move a ray and still be left out
_ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nx", ".nxs", ".cfl")


@dataclass(frozen=True)
class RawScan:
    projections: Frames
    angles: Array  # in radians
    flats: Frames | float | None = None
    darks: Frames | float = 0.0
    centres: tuple[float, ...] = ()  # the columns that the file may mean for the axis, at the middle row
    lean: float | None = None  # of the axis, in radians, towards higher columns in later rows
    may_lie_flat: bool = False  # the format does not say that the axis is upright
    quarter_turns: int = 0  # that have been taken out of the lean
    states_direction: bool = False  # the format says which way its angles turn
    foot: tuple[float, float] | None = None  # the row and column that the source faces squarely, where that is known
    is_offset: bool = False  # the file says that the axis is near the detector's edge
    flips: tuple[bool, bool] = (False, False)  # of the rows, and of the columns
    pitch: float | None = None
    row_pitch: float | None = None  # if the file gives one apart
    distances: tuple[float, float] | None = None  # from the source to the axis, and to the detector
    unit: str | None = None  # of those lengths
    is_batch: bool = False  # its rows are not neighbours
    holds: str | None = None  # transmission or integrals, where the format says
    rows_run_up: bool = False  # see `Geometry`


def attribute(field: Field, name: str) -> Field | None:
    value = field.dataset.attrs.get(name) if isinstance(field, DatasetField) else None
    return None if value is None else ArrayField(f"{field.name}@{name}", value)


def millimetres(field: Field | None, usual_unit: str | None = None) -> float | None:
    """A length that is positive, and in a unit that is known."""
    if field is None or field.size != 1:
        return None
    factor = length_in("mm", units.text() if (units := attribute(field, "units")) else usual_unit)
    length = float(field.numbers().item())
    return length * factor if factor and 0 < length < np.inf else None


def angle_range(request: Request) -> tuple[float, float] | None:
    match = ANGLE_RANGE.fullmatch(request.arrays.get("angles", ""))
    return (float(match[1]), float(match[2])) if match else None


def angles_of(request: Request, stored: Field | Path | None, views: int, usual_unit: str | None = None) -> Array | None:
    """In radians, from --angles or else from the scan. A range is spread over this many views."""
    if ends := angle_range(request):
        stored = ArrayField("--angles", np.linspace(*ends, views, endpoint=False))
        usual_unit = "degrees" if abs(ends[1] - ends[0]) > 4.01 * np.pi else None
    elif text := request.arrays.get("angles"):
        path, variable = split_name(text)
        stored = request.optional("angles") if variable or path.suffix.lower() in _ARRAY_SUFFIXES else path
    if isinstance(stored, Path):
        request.also_read.append(stored)
        values, unit = angles_in(stored)
        stored, usual_unit = ArrayField("--angles", values), unit or usual_unit
    if stored is None:
        return None
    units = attribute(stored, "units")
    if (unit := request.angle_unit or (units.word() if units else usual_unit)) is None:
        raise InputError(f"{stored.name} does not say its unit; pass --angle-unit degrees or radians")
    return radians(stored.vector(real=True), unit, f"the unit of {stored.name} (see --angle-unit)")
