"""Tell what kind of file a raw CT scan is, and read those that are plain stacks of frames."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from vamp_recon.containers.fields import Field, Group
from vamp_recon.containers.frames import Frames
from vamp_recon.containers.paths import MRC_SUFFIXES, is_many, is_picture, require_even_numbering
from vamp_recon.containers.pictures import Pictures
from vamp_recon.errors import InputError
from vamp_recon.instruments.ct import nexus, nikon
from vamp_recon.instruments.ct.raw import NEGLIGIBLE, PROJECTIONS, RawScan, angle_range, angles_of
from vamp_recon.instruments.request import Request
from vamp_recon.units import length_in

_AXIS_LABEL = re.compile(r"tilt ?axis ?(?:rotation )?angle *= *([-+]?\d+\.?\d*)", re.IGNORECASE)
_SINOGRAMS = ("row", "view", "column")
_DIVERGENT = {"distancesourceorigin", "distancesourcedetector", "dso", "dsd", "sod", "sdd", "source_distance"}


def raw_scan(request: Request) -> RawScan | None:
    """None if the source is no CT scan."""
    if "psf" in request.arrays or (raw := _from_file(request)) is None:
        return None
    options = "views", "slices", "columns", "bin", "centre", "angles", "angle_unit", "shape", "values", "axes", "batch"
    request.allow_only("a CT scan", *options, "lean", "flats", "darks", "source_distance", "detector_distance", "pitch")
    for name in {"flats", "darks"} & request.arrays.keys():
        field = request.frames(request.arrays[name], name)
        axes = PROJECTIONS[3 - field.ndim :] if raw.projections.shape[1] > 1 or field.ndim != 2 else ("view", "column")
        raw = replace(raw, **{name: Frames(field, axes)})  # type: ignore[arg-type]
    if (request.source_distance is None) != (request.detector_distance is None):
        raise InputError("fan and cone beam need both --source-distance and --detector-distance")
    if request.pitch:
        row_pitch = raw.row_pitch and raw.pitch and raw.row_pitch / raw.pitch * request.pitch
        unit = raw.unit if raw.distances and not request.source_distance else None
        raw = replace(raw, pitch=request.pitch, row_pitch=row_pitch, unit=unit)
    elif request.source_distance and not raw.distances and isinstance(raw.projections.field, Pictures):
        raw = replace(raw, pitch=None)  # a picture's pixel size is at the sample, and its unit may not be theirs
    if request.source_distance and request.detector_distance:
        raw = replace(raw, distances=(request.source_distance, request.detector_distance))
    if raw.distances and not raw.pitch:
        raise InputError("fan and cone beam need the size of a detector pixel; pass --pitch")
    if raw.pitch and raw.row_pitch and abs(raw.row_pitch / raw.pitch - 1) * raw.projections.shape[1] / 2 <= NEGLIGIBLE:
        raw = replace(raw, row_pitch=None)
    if raw.distances and raw.row_pitch:
        raise InputError(
            f"its pixels are {raw.pitch:g} wide and {raw.row_pitch:g} high, but cone beam needs square ones"
        )
    return raw if request.lean is None else replace(raw, lean=float(np.deg2rad(request.lean)))


def _from_file(request: Request) -> RawScan | None:
    path = request.path
    if is_picture(path) or is_many(path):
        if settings := nikon.settings_file(path):
            return nikon.read_nikon(settings, request)
        return _tilt_series(request) if path.suffix.lower() in MRC_SUFFIXES else _pictures(request)
    if (root := request.root) is None:
        return None
    if (scan := root.group("exchange")) is not None:
        return nexus.read_data_exchange(root, scan, request)
    wanted = (request.variable or "").strip("/")
    if entries := [
        each for each in nexus.nxtomo_entries(root) if f"{each.name.strip('/')}/".startswith(wanted and f"{wanted}/")
    ]:
        if len(entries) > 1:
            raise InputError(
                f"holds several scans; write {path.name}:ENTRY with one of {', '.join(each.name for each in entries)}"
            )
        return nexus.read_nxtomo(entries[0], request)
    structs = [
        each
        for name in root.names()
        if isinstance(each := root.get(name), Group) and wanted.split("/")[0] in ("", name)
    ]
    for struct in structs:
        if (
            "sinogram" in struct.names()
            and (parameters := struct.group("parameters"))
            and parameters.get("distanceSourceOrigin")
        ):
            return _helsinki(struct.field("sinogram"), parameters, request)
    if "angles" not in request.arrays:
        return None
    if not request.source_distance and any(
        _DIVERGENT & {name.lower() for name in each.names()} for each in (root, *structs)
    ):
        raise InputError(
            "holds the distances of a fan or cone beam; pass --source-distance, --detector-distance and --pitch"
        )
    return _stack(request.frames(request.source, "sinogram"), request)


def _axes_of(field: Field, request: Request, views: int | None) -> tuple[str, ...]:
    """One file a picture is projections. In one file, the views lie along the axis that is as long as the angles."""
    if request.axes:
        axes = tuple("row" if name in ("item", "z") else name for name in request.axes)
        if len(axes) != field.ndim or sorted(axes) not in (sorted(PROJECTIONS), ["column", "view"]):
            raise InputError(
                f"--axes is {','.join(request.axes)}, but shape {field.shape} needs view, column and for a stack row"
            )
        return axes
    if field.ndim == 2:
        return ("column", "view") if field.shape[0] != views == field.shape[1] else ("view", "column")
    if field.ndim != 3:
        raise InputError(f"has shape {field.shape}, but a scan has views, rows and columns; save each scan apart")
    if views and views not in field.shape:
        raise InputError(f"has shape {field.shape}, but there are {views} angles")
    is_projections = is_many(request.path) or "flats" in request.arrays or request.path.suffix.lower() in MRC_SUFFIXES
    if is_projections and views in (None, field.shape[0]):
        return PROJECTIONS
    if field.shape[:2].count(views or 0) == 1:
        return PROJECTIONS if field.shape[0] == views else _SINOGRAMS
    if 1 in field.shape[:2]:
        return PROJECTIONS if field.shape[1] == 1 else _SINOGRAMS
    angles = f" and there are {views} angles" * bool(views)
    raise InputError(
        f"has shape {field.shape}{angles}; say which axis is which with --axes view,row,column or row,view,column"
    )


def _stack(
    field: Field,
    request: Request,
    stored: Field | Path | None = None,
    unit: str | None = None,
    axes: tuple[str, ...] | None = None,
) -> RawScan:
    """`axes` are those that the format lays down."""
    if field.dtype.kind not in "buif":
        raise InputError(f"{field.name} must hold real numbers, but holds {field.dtype}")
    angles = None if angle_range(request) else angles_of(request, stored, 0, unit)
    if angles is None and not angle_range(request):
        raise InputError(
            "a CT scan needs its angles: pass --angles FILE or --angles 0:180. To deconvolve it, pass --psf"
        )
    if request.axes or not axes:
        axes = _axes_of(field, request, None if angles is None else len(angles))
    frames, is_batch = Frames(field, axes), "item" in (request.axes or ())
    angles = angles_of(request, None, frames.shape[0]) if angles is None else angles
    assert angles is not None
    return RawScan(frames, angles, is_batch=is_batch, may_lie_flat=axes == PROJECTIONS and not is_batch)


def _pictures(request: Request, angles: Path | None = None, unit: str = "mm") -> RawScan:
    field = request.open_pictures(paths := request.pictures(request.source))
    if angle_range(request) and len(paths) > 1 and (request.axes or PROJECTIONS)[0] == "view":
        require_even_numbering(paths, "give each file's angle with --angles FILE")
    raw = _stack(field, request, angles)
    steps = dict(zip(raw.projections.axes[::-1], map(field.planes.microns.get, "xyz"), strict=False))
    pitch, row_pitch = (size and size * (length_in(unit, "um") or 0) for size in map(steps.get, ("column", "row")))
    return replace(raw, pitch=pitch, row_pitch=row_pitch, unit=unit) if pitch else raw


def _tilt_series(request: Request) -> RawScan:
    beside = next((each for each in map(request.path.with_suffix, (".tlt", ".rawtlt")) if each.exists()), None)
    raw = replace(_pictures(request, beside, "nm"), rows_run_up=True)
    field = raw.projections.field
    assert isinstance(field, Pictures)
    stated = _AXIS_LABEL.search(labels := "\n".join(field.planes.labels))
    # IMOD's aligned stack has its axis upright, and keeps the raw one's labels.
    if request.path.suffix.lower() == ".ali" or (stated and "transformed" in labels[stated.end() :].lower()):
        return replace(raw, may_lie_flat=False)
    return replace(raw, lean=-float(np.deg2rad(float(stated[1])))) if stated else raw  # it counts anticlockwise


def _helsinki(sinogram: Field, parameters: Group, request: Request) -> RawScan:
    """The structs of the Finnish Inverse Problems Society's scans, and of its HelTomo toolbox."""
    axes = ("column", "view", "row") if sinogram.ndim == 3 else None  # as ASTRA takes them in MATLAB
    raw = _stack(sinogram, request, parameters.field("angles"), "degrees", axes)
    source, detector = (parameters.field(f"distanceSource{name}").scalar() for name in ("Origin", "Detector"))
    pitch = parameters.optional("pixelSizePost") or parameters.field("pixelSize")
    unit = stated.text() if (stated := parameters.optional("distanceUnit")) else "mm"
    if not (mm := length_in("mm", unit)):
        raise InputError(f"{parameters.name}/distanceUnit is {unit!r}, which is no length that is known")
    return replace(raw, distances=(source * mm, detector * mm), pitch=pitch.scalar() * mm, unit="mm", holds="integrals")
