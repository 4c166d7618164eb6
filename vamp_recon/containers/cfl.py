"""BART's format: the lengths in NAME.hdr, and column-major complex64 values in NAME.cfl."""

from math import prod
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Shape
from vamp_recon.containers.fields import ArrayField, Field
from vamp_recon.containers.source import blaming
from vamp_recon.errors import InputError

AXES = 16
TIME_AXIS, SLICE_AXIS = 10, 13
DTYPE = np.dtype("<c8")


def header(shape: Shape) -> str:
    return f"# Dimensions\n{' '.join(map(str, shape + (1,) * (AXES - len(shape))))}\n"


def read_cfl(path: Path) -> Field:
    """The array, mapped from the file, without its trailing axes of length 1."""
    with blaming(path):
        lines = [line.strip() for line in path.with_suffix(".hdr").read_text(errors="replace").splitlines()]
        if "# Dimensions" not in lines[:-1]:
            raise InputError("its .hdr file has no '# Dimensions' section")
        shape = [int(word) for word in lines[lines.index("# Dimensions") + 1].split()]
        size, needed = path.with_suffix(".cfl").stat().st_size, prod(shape) * DTYPE.itemsize
        if size != needed or min(shape) < 1:
            raise InputError(f"holds {size} bytes, but the dimensions in its .hdr file need {needed}")
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        return ArrayField(str(path), np.memmap(path.with_suffix(".cfl"), DTYPE, "r", shape=tuple(shape[::-1])), True)
