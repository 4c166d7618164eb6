"""Tell what kind of file a raw CT scan is, and read those that are plain stacks of frames."""

import configparser
from dataclasses import replace
from pathlib import Path

import numpy as np

from vamp_recon.containers.fields import ArrayField, Field, Group
from vamp_recon.containers.frames import Frames
from vamp_recon.errors import InputError
from vamp_recon.instruments.ct import nexus
from vamp_recon.instruments.ct.raw import PROJECTIONS, RawScan, angle_range, angles_of
from vamp_recon.instruments.request import MRC_SUFFIXES, Request, is_many, is_picture

_SINOGRAMS = ("row", "view", "column")
_DIVERGENT = {"distancesourceorigin", "distancesourcedetector", "dso", "dsd", "sod", "sdd", "source_distance"}


def raw_scan(request: Request) -> RawScan | None:
    """None if the source is no CT scan."""
    if "psf" in request.arrays or (raw := _from_file(request)) is None:
        return None
    options = "views", "slices", "columns", "bin", "centre", "angles", "angle_unit", "shape", "values", "axes", "batch"
    request.allow_only("a CT scan", *options, "flats", "darks", "source_distance", "detector_distance", "pitch")
    for name in {"flats", "darks"} & request.arrays.keys():
        field = request.frames(request.arrays[name], name)
        axes = PROJECTIONS[3 - field.ndim :] if raw.projections.shape[1] > 1 or field.ndim != 2 else ("view", "column")
        raw = replace(raw, **{name: Frames(field, axes)})  # type: ignore[arg-type]
    if (request.source_distance is None) != (request.detector_distance is None):
        raise InputError("fan and cone beam need both --source-distance and --detector-distance")
    if request.pitch:
        raw = replace(
            raw, pitch=request.pitch, unit=raw.unit if raw.distances and not request.source_distance else None
        )
    if request.source_distance and request.detector_distance:
        raw = replace(raw, distances=(request.source_distance, request.detector_distance))
    if raw.distances and not raw.pitch:
        raise InputError("fan and cone beam need the size of a detector pixel; pass --pitch")
    return raw


def _from_file(request: Request) -> RawScan | None:
    path = request.path
    if is_picture(path) or is_many(path):
        folder = path if path.is_dir() else path.parent
        settings = [path] if path.suffix.lower() == ".xtekct" else list(folder.glob("*.xtekct")) * is_many(path)
        if len(settings) == 1:
            return _nikon(settings[0], request)
        return (
            _tilt_series(request)
            if path.suffix.lower() in MRC_SUFFIXES
            else _stack(request.frames(request.source), request)
        )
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
        return ("view", "column")
    is_projections = is_many(request.path) or "flats" in request.arrays or request.path.suffix.lower() in MRC_SUFFIXES
    if field.ndim == 3 and is_projections and views in (None, field.shape[0]):
        return PROJECTIONS
    if field.ndim == 3 and field.shape[:2].count(views or 0) == 1:
        return PROJECTIONS if field.shape[0] == views else _SINOGRAMS
    if field.ndim == 3 and 1 in field.shape[:2]:
        return PROJECTIONS if field.shape[1] == 1 else _SINOGRAMS
    angles = f" and there are {views} angles" * bool(views)
    raise InputError(
        f"has shape {field.shape}{angles}; say which axis is which with --axes view,row,column or row,view,column"
    )


def _stack(field: Field, request: Request, stored: Field | Path | None = None, unit: str | None = None) -> RawScan:
    if field.dtype.kind not in "buif":
        raise InputError(f"{field.name} must hold real numbers, but holds {field.dtype}")
    if angle_range(request):
        frames = Frames(field, _axes_of(field, request, None))
        angles = angles_of(request, None, frames.shape[:1])
    elif (
        angles := angles_of(
            request, stored, (field.shape[0 if stored or is_many(request.path) else -2], *field.shape), unit
        )
    ) is not None:
        frames = Frames(field, _axes_of(field, request, len(angles)))
    if angles is None:
        raise InputError(
            "a CT scan needs its angles: pass --angles FILE or --angles 0:180. To deconvolve it, pass --psf"
        )
    return RawScan(frames, angles, is_batch="item" in (request.axes or ()))


def _tilt_series(request: Request) -> RawScan:
    import mrcfile

    path = request.path
    beside = next((each for each in map(path.with_suffix, (".tlt", ".rawtlt")) if each.exists()), None)
    raw = _stack(request.frames(request.source), request, beside)
    with mrcfile.open(path, header_only=True) as file:
        angstroms = float(file.voxel_size.x)
    return replace(raw, pitch=angstroms / 10, unit="nm") if angstroms not in (0, 1) else raw  # those two mean unknown


def _helsinki(sinogram: Field, parameters: Group, request: Request) -> RawScan:
    """The structs of the Finnish Inverse Problems Society's scans, and of its HelTomo toolbox."""
    raw = _stack(sinogram, request, parameters.field("angles"), "degrees")
    source, detector = (parameters.field(f"distanceSource{name}").scalar() for name in ("Origin", "Detector"))
    pitch = parameters.optional("pixelSizePost") or parameters.field("pixelSize")
    return replace(raw, distances=(source, detector), pitch=pitch.scalar(), unit="mm", holds="integrals")


def _nikon(path: Path, request: Request) -> RawScan:
    """Its projections are shading-corrected, so that air reads WhiteLevel."""
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    try:
        parser.read_string(path.read_text("utf-8-sig", "replace"))
        scan = parser["XTekCT"]
        names = "SrcToObject", "SrcToDetector", "DetectorPixelSizeX", "AngularStep", "Projections", "WhiteLevel"
        source, detector, pitch, step, count, white = (float(scan[name]) for name in names)
        start = float(scan.get("InitialAngle", "0"))
    except (configparser.Error, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a Nikon scan's settings ({error})") from error
    pattern = (
        request.source
        if "*" in request.source
        else str(path.parent / f"*{scan.get('InputSeparator') or '_'}[0-9][0-9][0-9][0-9].tif")
    )
    field = request.frames(pattern)
    if field.ndim != 3 or field.shape[0] not in (count, count + 1):  # a last one may repeat the first
        raise InputError(f"{path} tells of {count:g} projections, but {pattern} has shape {field.shape}")
    angles = angles_of(
        request, ArrayField(path.name, start + step * np.arange(field.shape[0])), field.shape[:1], "degrees"
    )
    assert angles is not None
    return RawScan(Frames(field, PROJECTIONS), angles, white, distances=(source, detector), pitch=pitch, unit="mm")
