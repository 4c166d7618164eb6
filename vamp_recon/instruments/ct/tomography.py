"""Raw CT scans: Data Exchange, NXtomo, and TIFF sinograms."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array
from vamp_recon.containers.fields import ArrayField, Field, Group
from vamp_recon.containers.hdf5_fields import DatasetField
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.ct.angles import angles_in, radians
from vamp_recon.instruments.ct.centre import find_centre
from vamp_recon.instruments.request import Request, is_picture, split_name

_SLAB_BYTES = 2**28  # files are mostly chunked by frame, so many rows are read in one pass
_DEAD_GAIN = 0.02  # of a good detector's response
_PROJECTION, _FLAT, _DARK = 0, 1, 2  # NXtomo's image_key

Sinograms = Callable[[Sequence[int]], Iterator[Array]]  # (views, detectors), for each of these detector rows


def _bridged(values: Array, good: Array) -> Array:
    columns = np.arange(values.shape[1])
    for view in np.flatnonzero(~good.all(axis=1)):
        known = good[view]
        values[view] = np.interp(columns, columns[known], values[view, known]) if known.any() else 0
    return values


def line_integrals(counts: Array, flat: Array, dark: Array) -> Array:
    """−log of the transmission. Dead detectors and NaN are bridged from their neighbours.

    A count at or below the dark level means too few photons to tell, so it is set just below the least that was seen.
    """
    gain = flat - dark
    alive = np.isfinite(gain) & (gain > _DEAD_GAIN * max(float(np.quantile(np.nan_to_num(gain), 0.75)), 0))
    with np.errstate(all="ignore"):
        transmission = (counts - dark) / gain
    good = alive & np.isfinite(transmission) & (transmission > 0).any(axis=0)
    if not good.any():
        raise InputError("no detector has a flat field and a projection above its dark field")
    floor = transmission[good & (transmission > 0)].min() / 2
    return _bridged(-np.log(np.where(good, np.maximum(transmission, floor), 1)), good).astype(np.float32)


def _rows(frames: Field, rows: Sequence[int], row_axis: int = 1) -> Iterator[Array]:
    """Each row of a stack of frames, as (frames, detectors)."""
    row_bytes = frames.size // frames.shape[row_axis] * frames.dtype.itemsize
    memory.require(f"one sinogram of {frames.name}", 16 * row_bytes)
    at_once = max(1, _SLAB_BYTES // row_bytes)
    for start in range(0, len(rows), at_once):
        wanted, order = np.unique(rows[start : start + at_once], return_inverse=True)
        slab = frames.read_stored((slice(None),) * row_axis + (wanted.tolist(),))
        yield from (slab.take(at, row_axis).astype(np.float32) for at in order)


def _attribute(field: Field, name: str) -> str | None:
    value = field.dataset.attrs.get(name) if isinstance(field, DatasetField) else None
    return None if value is None else ArrayField(f"{field.name}@{name}", value).word()


def _angles(
    request: Request, stored: Field | None, counts: tuple[int, ...], usual_unit: str | None = None
) -> Array | None:
    """In radians, from --angles or else from the scan."""
    field = stored
    if text := request.arrays.get("angles"):
        path, _ = split_name(text)
        if path.suffix.lower() in (".txt", ".csv", ".tlt", ".dat"):
            field = ArrayField("--angles", angles_in(path, counts))
        else:
            field = request.optional("angles")
    if field is None:
        return None
    if (unit := request.angle_unit or _attribute(field, "units") or usual_unit) is None:
        raise InputError(f"{field.name} does not say its unit; pass --angle-unit degrees or radians")
    return radians(field.vector(real=True), unit, f"the unit of {field.name} (see --angle-unit)")


def _problem(request: Request, sinograms: Sinograms, rows: int, views: int, angles: Array) -> Fields:
    if len(angles) != views:
        raise InputError(f"there are {len(angles)} angles, but {views} views")
    kept, chosen, centre = request.chosen("slices", rows), list(request.chosen("views", views)), request.centre
    if centre is None:  # from every view, whichever are kept
        centre = find_centre(list(sinograms(sorted({kept[len(kept) * part // 4] for part in (1, 2, 3)}))), angles)
        found = (
            "no rotation axis, and took the middle" if centre is None else f"the rotation axis at detector {centre:.2f}"
        )
        request.notes.append(f"found {found}; --centre overrides that")
    operator = {
        "kind": "radon",
        "angles": angles[chosen],
        "angle_unit": "radians",
        "centre": centre,
        "shape": request.shape,
    }
    y = one_or_stack(len(kept), (sinogram[chosen] for sinogram in sinograms(kept)))
    return {"y": y, "operator": operator, "nonnegative": True}


def _check_frames(*stacks: Field | None) -> None:
    for frames in filter(None, stacks):
        if frames.ndim != 3:
            raise InputError(f"{frames.name} has shape {frames.shape}, but must be (frames, rows, detectors)")


_CT_OPTIONS = ("views", "slices", "centre", "angles", "angle_unit", "shape")


def read_data_exchange(scan: Group, request: Request) -> Fields:
    request.allow_only("Data Exchange", *_CT_OPTIONS)
    data, dark = scan.field("data"), scan.optional("data_dark")
    flat = scan.field("data_white", "; without a flat field, counts cannot be turned into absorption")
    _check_frames(data, flat, dark)

    def row_axis(frames: Field) -> int:
        return 0 if (_attribute(frames, "axes") or "").startswith("y:") else 1

    def sinograms(rows: Sequence[int]) -> Iterator[Array]:
        counts, flats = (_rows(frames, rows, row_axis(frames)) for frames in (data, flat))
        darks = _rows(dark, rows, row_axis(dark)) if dark else (np.zeros((1, 1)) for _ in rows)
        for views, bright, unlit in zip(counts, flats, darks, strict=True):
            yield line_integrals(views, bright.mean(axis=0), unlit.mean(axis=0))

    views = data.shape[1 - row_axis(data)]
    if (angles := _angles(request, scan.optional("theta"), (views,), "degrees")) is None:
        raise InputError("/exchange/theta is missing; give the angles with --angles")
    return _problem(request, sinograms, data.shape[row_axis(data)], views, angles)


def nxtomo_entries(root: Group) -> list[Group]:
    entries = filter(None, map(root.group, root.names()))
    return [
        each for each in entries if (found := each.group("instrument", "detector")) and "image_key" in found.names()
    ]


def read_nxtomo(entry: Group, request: Request) -> Fields:
    request.allow_only("NXtomo", *_CT_OPTIONS)
    detector, sample = entry.group("instrument", "detector"), entry.group("sample")
    assert detector is not None
    data = detector.field("data")
    _check_frames(data)
    # ESRF's image_key_control tells alignment frames, which image_key lists as projections, from the rest.
    keys = (detector.optional("image_key_control") or detector.field("image_key")).integers()
    if len(keys) != data.shape[0] or not (keys == _PROJECTION).any() or not (keys == _FLAT).any():
        raise InputError(
            f"{detector.name}/image_key must mark all {data.shape[0]} frames, with projections (0) and flats (1)"
        )
    counts = int((keys == _PROJECTION).sum()), len(keys)
    if (angles := _angles(request, sample.optional("rotation_angle") if sample else None, counts)) is None:
        raise InputError(f"{entry.name}/sample/rotation_angle is missing; give the angles with --angles")

    def sinograms(rows: Sequence[int]) -> Iterator[Array]:
        for frames in _rows(data, rows):
            dark = frames[keys == _DARK].mean(axis=0) if (keys == _DARK).any() else np.zeros(1)
            yield line_integrals(frames[keys == _PROJECTION], frames[keys == _FLAT].mean(axis=0), dark)

    angles = angles[keys == _PROJECTION] if len(angles) == len(keys) else angles
    return _problem(request, sinograms, data.shape[1], int((keys == _PROJECTION).sum()), angles)


def _shows_transmission(sinogram: Array) -> bool:
    """Air, at the detector's ends, is the brightest part of counts and the darkest of line integrals."""
    width = max(1, sinogram.shape[1] // 20)
    air, (low, high) = np.nanmedian(sinogram[:, np.r_[:width, -width:0]]), np.nanquantile(sinogram, [0.02, 0.98])
    position = (air - low) / max(high - low, 1e-30)
    if 0.4 < position < 0.6:
        raise InputError("cannot tell what the sinogram holds; pass --values transmission or --values integrals")
    return bool(position > 0.5)


def read_sinogram(stack: Array, request: Request) -> Fields:
    """From (views, detectors), or (slices, views, detectors)."""
    request.allow_only("a sinogram", *_CT_OPTIONS, "values")
    if (angles := _angles(request, None, (*stack.shape[-2:], *stack.shape))) is None:
        raise InputError("a sinogram needs its angles; pass --angles FILE and --angle-unit")
    if stack.ndim not in (2, 3) or stack.shape[-2] != len(angles):
        raise InputError(
            f"has shape {stack.shape}, but with {len(angles)} angles it needs ([slices,] {len(angles)}, detectors)"
        )
    stack = stack.reshape(-1, *stack.shape[-2:])
    middle = stack[len(stack) // 2].astype(np.float32)
    is_transmission = request.values == "transmission" if request.values else _shows_transmission(middle)
    request.notes.append(
        f"took the values as {'transmission' if is_transmission else 'line integrals'}; --values overrides that"
    )

    def sinograms(rows: Sequence[int]) -> Iterator[Array]:
        for row in rows:
            values = stack[row].astype(np.float32)
            if is_transmission:
                flat = max(np.nanmedian(values[:, :2]), np.nanmedian(values[:, -2:]))
                yield line_integrals(values, np.full(values.shape[1], flat), np.zeros(1))
            else:
                yield _bridged(values, np.isfinite(values))

    return _problem(request, sinograms, len(stack), len(angles), angles)


def import_from(request: Request) -> Fields | None:
    """Any raw CT scan."""
    if is_picture(request.path):
        import tifffile

        with tifffile.TiffFile(request.path) as tiff:
            # ImageJ keeps a large stack behind one page, and other programs write a series for each slice.
            memory.require("the sinogram", 2 * sum(series.nbytes for series in tiff.series))
            stack = tiff.asarray() if len(tiff.series) == 1 else tiff.asarray(key=slice(None))
        return read_sinogram(stack, request)
    if (root := request.root) is None:
        return None
    if (scan := root.group("exchange")) is not None:
        return read_data_exchange(scan, request)
    wanted = (request.variable or "").strip("/")
    if entries := [each for each in nxtomo_entries(root) if wanted in ("", each.name.strip("/"))]:
        if len(entries) > 1:
            choices = ", ".join(each.name for each in entries)
            raise InputError(f"holds several scans; write {request.path.name}:ENTRY with one of {choices}")
        return read_nxtomo(entries[0], request)
    if "angles" in request.arrays:
        return read_sinogram(request.array(request.source, "sinogram")[0].numbers(), request)
    return None
