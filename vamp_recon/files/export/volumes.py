"""NIfTI and MRC, which say which way their axes run. One estimate has the same hand in both."""

import gzip
from pathlib import Path
from typing import IO

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.export.pictures import grey_planes, require_grey, voxel_in
from vamp_recon.files.export.selection import Selection

_LONGEST_NIFTI_AXIS = 2**15 - 1


def _voxel(unit: str, outline: Outline) -> Array:
    """In this unit, if its own is known."""
    voxel = voxel_in(unit, outline)
    return np.array(outline.voxel or (1.0, 1.0, 1.0)) if voxel is None else voxel


def _affine(outline: Outline) -> Array:
    """From (column, row, slice, 1) to right-handed coordinates."""
    if outline.geometry.affine:
        return np.array(outline.geometry.affine)
    depth, height, width = _voxel("mm", outline)
    return np.diag([width, height if outline.geometry.rows_run_up else -height, depth, 1])


def mrc(selection: Selection, path: Path) -> None:
    import mrcfile

    outline = selection.outline
    with mrcfile.new_mmap(path, (outline.plane_count, *outline.plane_shape), mrc_mode=2, overwrite=True) as file:
        file.voxel_size = tuple(_voxel("angstrom", outline)[::-1])
        file.header.label, file.header.nlabl = b"", 0  # the library would put the time there
        start = file.header.nbytes
    rows = int(np.sign(np.linalg.det(_affine(outline))))  # MRC's columns, rows and sections are right-handed
    # Written plainly, since a full disk would kill a process that writes through a memory map.
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.writelines(plane[::rows].tobytes() for plane in grey_planes(selection, np.arange(outline.plane_count)))


def _nifti_shape(outline: Outline) -> tuple[int, ...]:
    slices = outline.hyperstack.shape[-1]
    return (*outline.plane_shape[::-1], slices, *[outline.plane_count // slices] * (outline.plane_count > slices))


def require_nifti(outline: Outline) -> None:
    require_grey(outline)
    if (longest := max(_nifti_shape(outline))) > _LONGEST_NIFTI_AXIS:
        raise InputError(f"a NIfTI axis holds at most {_LONGEST_NIFTI_AXIS} values, not {longest}; export a .tif")


def _write_nifti(selection: Selection, stream: IO[bytes] | gzip.GzipFile) -> None:
    import nibabel

    file, outline, header = selection.file, selection.outline, nibabel.Nifti1Header()
    header.set_data_dtype(np.float32)
    header.set_data_shape(_nifti_shape(outline))
    header.set_xyzt_units("unknown" if voxel_in("mm", outline) is None else "mm")
    affine, first = _affine(outline), file.items[selection.position or 0]
    if file.has_item_axis:
        affine[:, 3] += affine[:, 2] * (first % (outline.geometry.slices or 1))
    elif slabs := file.settings.get("slabs"):
        affine[:, 3] += affine[:, 2 - file.settings["slab_axis"]] * slabs[first][0]
    # A viewer labels a patient's left and right from any other code, so MRI that is not placed in one gets 0.
    code = "scanner" if outline.geometry.affine else "unknown" if file.is_mri else "aligned"
    for set_form in (header.set_qform, header.set_sform):
        set_form(affine, code)
    header.write_to(stream)
    planes = grey_planes(selection, outline.hyperstack)
    stream.writelines(plane.tobytes() for plane in planes)  # columns fastest, which is NIfTI's own order


def nifti(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        _write_nifti(selection, file)


def gzipped_nifti(selection: Selection, path: Path) -> None:
    with path.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        _write_nifti(selection, stream)
