"""Plain arrays from .npy, .npz, .mat or HDF5 files: y and a matrix, or k-space and what goes with it."""

from vamp_recon.errors import InputError
from vamp_recon.files.fields import Field, Group
from vamp_recon.files.importers.request import Fields, Request, split_name
from vamp_recon.files.problem_writer import Stack
from vamp_recon.files.stored_matrix import slabs


def _dense(matrix: Field) -> object:
    if matrix.ndim != 2:
        raise InputError(f"--matrix has shape {matrix.shape}, but must be 2-D")
    if matrix.reversed:
        return matrix.read()
    return Stack(matrix.shape[0], (row for rows in slabs(matrix) for row in matrix.read_stored(rows)))


def read_matrix(request: Request) -> Fields:
    request.allow_only("y and a matrix", "matrix", "shape")
    y, _ = request.array(request.source, "y")
    matrix, column_major = request.array(request.arrays.get("matrix", f"{split_name(request.source)[0]}:A"), "A")
    values = y.numbers() if isinstance(y, Field) else y.toarray()
    if values.ndim == 2 and values.shape[0] == matrix.shape[0] != values.shape[1]:
        values = values.T  # Y = A X, with one problem a column
    stored = _dense(matrix) if isinstance(matrix, Field) else matrix
    return {
        "y": values,
        "operator": {
            "kind": "matrix",
            "matrix": stored,
            "shape": request.shape,
            "order": "F" if column_major else None,
        },
    }


def read_kspace(root: Group, request: Request) -> Fields:
    request.allow_only("k-space", "maps", "mask", "coords", "shape")
    kspace, _ = request.array(request.source, "kspace")
    maps, mask, coords = (request.optional(name) or root.optional(name) for name in ("maps", "mask", "coords"))
    operator: Fields = {"kind": "mri", "maps": maps and maps.numbers(), "mask": mask and mask.mask()}
    if coords is not None:
        stored = root.optional("shape")
        shape = request.shape or (stored.integers() if stored else maps.shape[-2:] if maps else None)
        if shape is None:
            raise InputError("non-Cartesian k-space needs the image's size; pass --shape NY,NX")
        operator = {"kind": "nufft", "maps": operator["maps"], "coords": coords.reals(), "shape": shape}
    return {"y": kspace.numbers(), "operator": operator}
