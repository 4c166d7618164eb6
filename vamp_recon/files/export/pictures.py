"""Formats for viewers. They hold real values: of a complex estimate, by default its magnitude."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.files.export.selection import Selection

_MICRONS = {"m": 1e6, "cm": 1e4, "mm": 1e3, "um": 1.0, "nm": 1e-3, "angstrom": 1e-4}
_WINDOW = (0.001, 0.999)  # quantiles, so that a few wild pixels do not darken the rest
_WINDOW_PLANES = 16


def _is_colour(selection: Selection) -> bool:
    axis = selection.file.space.colour_axis
    return axis is not None and selection.plane_shape[axis] == 3


def _pictures(selection: Selection) -> Iterator[Array]:
    """In single precision, with any three colours last."""
    if len(selection.plane_shape) == 1:
        raise InputError("the estimate is 1-D, so it is no picture; export it as .npy or .mat, or use `plot`")
    axis = (selection.file.space.colour_axis or 0) if _is_colour(selection) else -1
    return (np.moveaxis(x, axis, -1).astype(np.float32) for x in selection.planes(real=True))


def _grey(selection: Selection, what: str) -> Iterator[Array]:
    if len(selection.plane_shape) == 3:
        raise InputError(f"{what} holds no colours; export a .tif")
    return _pictures(selection)


def _microns(selection: Selection) -> Array | None:
    voxel, unit = selection.voxel, _MICRONS.get(selection.file.geometry.unit or "")
    return np.array(voxel) * unit if voxel and unit else None


def _is_big(selection: Selection) -> bool:
    return bool(4 * np.prod(selection.shape, dtype=float) > 2**32 - 2**25)


def tiff(selection: Selection, path: Path) -> None:
    import tifffile

    pictures, photometric = _pictures(selection), "rgb" if _is_colour(selection) else "minisblack"
    with tifffile.TiffWriter(path, bigtiff=_is_big(selection)) as file:
        for picture in pictures:
            file.write(picture, contiguous=True, photometric=photometric)


def _stack_shape(selection: Selection) -> tuple[int, int]:
    """How many stacks there are, as in time, and how many slices each has."""
    axes, leading, slices = selection.file.space.axes, selection.leading, selection.file.geometry.slices
    if len(axes) == 3:
        slices = (
            leading[-1]
            if axes[0] == "z"
            else min(slices or selection.plane_count, selection.plane_count // leading[-1])
        )
    slices = slices if slices and selection.plane_count % slices == 0 else selection.plane_count
    return selection.plane_count // slices, slices


def _by_stacks(selection: Selection, what: str) -> Iterator[Array]:
    """The planes with slices fastest. The items of a series are its slices, and each holds all its frames."""
    pictures = _grey(selection, what)
    if selection.file.space.axes[0] != "t":
        return pictures
    order = (
        np.arange(selection.plane_count).reshape(-1, _stack_shape(selection)[1], selection.leading[-1]).swapaxes(1, 2)
    )
    return (selection.read(at, real=True).astype(np.float32) for at in order.ravel().tolist())


def ome_tiff(selection: Selection, path: Path) -> None:
    import tifffile

    sizes = _microns(selection) if selection.file.geometry.unit else selection.voxel
    metadata: dict[str, Any] = {"axes": "TZYX"}
    for axis, size in zip("ZYX", () if sizes is None else sizes, strict=False):
        metadata |= {f"PhysicalSize{axis}": float(size)} | (
            {} if selection.file.geometry.unit else {f"PhysicalSize{axis}Unit": "pixel"}
        )
    shape = _stack_shape(selection) + selection.plane_shape
    with tifffile.TiffWriter(path, bigtiff=_is_big(selection), ome=True) as file:
        file.write(
            _by_stacks(selection, "OME-TIFF"),
            shape=shape,
            dtype=np.float32,
            photometric="minisblack",
            metadata=metadata,
        )


def mrc(selection: Selection, path: Path) -> None:
    import mrcfile

    pictures, microns = _grey(selection, "MRC"), _microns(selection)
    with mrcfile.new_mmap(path, (selection.plane_count, *selection.plane_shape), mrc_mode=2, overwrite=True) as file:
        file.voxel_size = tuple((selection.voxel or (1, 1, 1))[::-1] if microns is None else 1e4 * microns[::-1])
        file.header.label, file.header.nlabl = b"", 0  # the library would put the time there
        start = file.header.nbytes
    # Written plainly, since a full disk would kill a process that writes through a memory map.
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.writelines(picture.tobytes() for picture in pictures)


def _write_nifti(selection: Selection, stream: IO[bytes] | gzip.GzipFile) -> None:
    import nibabel

    pictures, geometry, (stacks, slices) = (
        _by_stacks(selection, "NIfTI"),
        selection.file.geometry,
        _stack_shape(selection),
    )
    microns, header = _microns(selection), nibabel.Nifti1Header()
    voxel = (selection.voxel or (1, 1, 1)) if microns is None else tuple(microns / 1000)
    header.set_data_dtype(np.float32)
    header.set_data_shape((*selection.plane_shape[::-1], slices, *[stacks] * (stacks > 1)))
    header.set_xyzt_units("unknown" if microns is None else "mm")
    # Without a place in the patient, rows run down the screen.
    affine = np.array(geometry.affine) if geometry.affine else np.diag([voxel[2], -voxel[1], voxel[0], 1])
    if selection.position is not None and selection.file.has_item_axis:
        affine[:, 3] += affine[:, 2] * (selection.file.items[selection.position] % (geometry.slices or 1))
    for set_form in (header.set_qform, header.set_sform):
        set_form(affine, "scanner" if geometry.affine else "aligned")
    header.write_to(stream)
    stream.writelines(picture.tobytes() for picture in pictures)  # columns fastest, which is NIfTI's own order


def nifti(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        _write_nifti(selection, file)


def gzipped_nifti(selection: Selection, path: Path) -> None:
    with path.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        _write_nifti(selection, stream)


def robust_window(selection: Selection) -> tuple[float, float]:
    some = np.unique(np.linspace(0, selection.plane_count - 1, _WINDOW_PLANES).astype(int))
    values = np.nan_to_num([selection.read(at, real=True) for at in some])
    low, high = np.quantile(values, _WINDOW)
    return (low, high) if high > low else (values.min(), max(values.max(), values.min() + 1e-30))


def png(selection: Selection, path: Path) -> None:
    from PIL import Image

    picture = next(_pictures(selection))
    if selection.plane_count > 1 or picture.ndim > 2 + _is_colour(selection):
        raise InputError("a PNG holds one picture; choose one with --item, put {} in the name, or export a .tif stack")
    low, high = selection.window or robust_window(selection)
    levels = np.nan_to_num(np.clip((picture.astype(float) - low) / (high - low or 1), 0, 1))
    Image.fromarray(np.round(255 * levels).astype(np.uint8)).save(path, "PNG")
