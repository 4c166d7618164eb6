"""TIFF and PNG. They hold real values: of a complex estimate, by default its magnitude."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.export.selection import Selection
from vamp_recon.units import length_in

_SOFTWARE = "vamp-recon"
_SLICE_MARK = "vamp-recon, one of its numbered slices"
_WINDOW = (0.001, 0.999)  # quantiles, so that a few wild pixels do not darken the rest
_WINDOW_PLANES = 16


def require_picture(outline: Outline) -> None:
    if len(outline.plane_shape) == 1:
        raise InputError("the estimate is 1-D, so it is no picture; export it as .npy or .mat, or use `plot`")


def require_grey(outline: Outline) -> None:
    require_picture(outline)
    if len(outline.plane_shape) == 3:
        raise InputError("this format holds no colours; export a .tif")


def require_one_picture(outline: Outline) -> None:
    require_picture(outline)
    if outline.plane_count > 1 or len(outline.plane_shape) > 2 + outline.is_rgb:
        raise InputError("a PNG holds one picture; choose one with --item, put {} in the name, or export a .tif stack")


def _pictures(selection: Selection) -> Iterator[Array]:
    """In single precision, with any three colours last."""
    axis = (selection.file.space.colour_axis or 0) if selection.outline.is_rgb else -1
    return (np.moveaxis(x, axis, -1).astype(np.float32) for x in selection.planes(real=True))


def grey_planes(selection: Selection, numbers: Array) -> Iterator[Array]:
    return (selection.read(at, real=True).astype(np.float32) for at in numbers.ravel().tolist())


def voxel_in(unit: str, outline: Outline) -> Array | None:
    factor = length_in(unit, outline.geometry.unit)
    return np.array(outline.voxel) * factor if outline.voxel and factor else None


def _is_big(outline: Outline) -> bool:
    return bool(4 * np.prod(outline.shape, dtype=float) > 2**32 - 2**25)


def _software(selection: Selection) -> str:
    return _SOFTWARE if selection.plane is None else _SLICE_MARK


def tiff(selection: Selection, path: Path) -> None:
    import tifffile

    outline = selection.outline
    tags: dict[str, Any] = {"photometric": "rgb" if outline.is_rgb else "minisblack", "software": _software(selection)}
    if (voxel := voxel_in("cm", outline)) is not None:
        tags |= {"resolution": (1 / voxel[2], 1 / voxel[1]), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path, bigtiff=_is_big(outline)) as file:
        for picture in _pictures(selection):
            file.write(picture, contiguous=True, **tags)


def ome_tiff(selection: Selection, path: Path) -> None:
    import uuid

    import tifffile

    outline, positions = selection.outline, selection.outline.hyperstack
    sizes = voxel_in("um", outline) if outline.geometry.unit else outline.voxel
    # The library's own UUID holds the time and the machine's address.
    name = uuid.uuid5(uuid.NAMESPACE_OID, f"{selection.file.settings} {selection.position} {selection.part}")
    metadata: dict[str, Any] = {"axes": "TCZYX", "UUID": str(name)}
    for axis, size in zip("ZYX", () if sizes is None else sizes, strict=False):
        if axis != "Z" or positions.shape[-1] > 1 or outline.geometry.slice_spacing:
            metadata[f"PhysicalSize{axis}"] = float(f"{size:.12g}")
            metadata |= {} if outline.geometry.unit else {f"PhysicalSize{axis}Unit": "pixel"}
    with tifffile.TiffWriter(path, bigtiff=_is_big(outline), ome=True) as file:
        for numbers in positions:
            file.write(
                grey_planes(selection, numbers),
                shape=numbers.shape + outline.plane_shape,
                dtype=np.float32,
                photometric="minisblack",
                software=_SOFTWARE,
                metadata=dict(metadata),
            )


def robust_window(selection: Selection) -> tuple[float, float]:
    some = np.unique(np.linspace(0, selection.outline.plane_count - 1, _WINDOW_PLANES).astype(int))
    values = np.nan_to_num([selection.read(at, real=True) for at in some])
    low, high = np.quantile(values, _WINDOW)
    return (low, high) if high > low else (values.min(), max(values.max(), values.min() + 1e-30))


def png(selection: Selection, path: Path) -> None:
    from PIL import Image, PngImagePlugin

    (low, high), texts = selection.window or robust_window(selection), PngImagePlugin.PngInfo()
    texts.add_text("Software", _software(selection))
    levels = np.nan_to_num(np.clip((next(_pictures(selection)).astype(float) - low) / (high - low or 1), 0, 1))
    Image.fromarray(np.round(255 * levels).astype(np.uint8)).save(path, "PNG", pnginfo=texts)


def is_our_slice(path: Path) -> bool:
    import tifffile
    from PIL import Image

    with suppress(OSError, ValueError, IndexError, struct.error):
        if path.suffix.lower() == ".png":
            with Image.open(path) as image:
                return image.info.get("Software") == _SLICE_MARK
        with tifffile.TiffFile(path) as file:
            return file.pages.first.software == _SLICE_MARK
    return False
