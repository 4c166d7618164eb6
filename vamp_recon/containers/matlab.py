"""MATLAB -v7 files, through SciPy."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from vamp_recon import memory
from vamp_recon.containers.fields import ArrayField, DictGroup, Group, compressed_matrix
from vamp_recon.errors import InputError


def mat_group(path: Path) -> Group:
    def load(name: str, shape: tuple[int, ...], kind: str) -> Any:
        if kind != "sparse":
            memory.require(f"/{name}, of shape {shape},", 4 * prod(shape))

        @cache
        def in_declared_class() -> Any:
            with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
                return scipy.io.loadmat(path, variable_names=[name], mat_dtype=True)[name]

        return _value(f"/{name}", scipy.io.loadmat(path, variable_names=[name])[name], in_declared_class)

    try:
        listing = scipy.io.whosmat(path)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error
    return DictGroup("", {entry[0]: cache(partial(load, *entry)) for entry in listing})


def _value(name: str, value: Any, declared: Callable[[], Any]) -> Any:
    """MATLAB stores whole numbers in the least type that holds them, and SciPy returns that type.

    `declared` reads the value again in its own class, but drops any imaginary part, so only its type is used.
    """
    if hasattr(value, "tocsc"):
        matrix = value.tocsc()
        data = matrix.data.astype(np.result_type(matrix.dtype, float), copy=False)
        return compressed_matrix(name, "csc", data, matrix.indices, matrix.indptr, matrix.shape)
    if type(value).__name__ == "MatlabOpaque":
        raise InputError(f"{name} is a MATLAB object, which only MATLAB can read; write text in single quotes")
    if value.dtype.names and value.size == 1:

        def member(key: str) -> Any:
            return _value(f"{name}/{key}", value[key].item(), lambda: declared()[key].item())

        return DictGroup(name, {key: partial(member, key) for key in value.dtype.names})
    if value.dtype.kind in "iu":
        value = declared()
    elif value.dtype.kind == "c":
        value = value.astype(np.result_type(declared().dtype, np.complex64), copy=False)
    return ArrayField(name, value)
