"""Recover a signal or image x from measurements y = A x + w. See docs/python.md."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

# Each name is imported on first use, so that the command line starts at once.
_HOMES = {
    "reconstruct": "api",
    "Reconstructor": "api",
    "Problem": "recon.problem",
    "Photons": "recon.problem",
    "Result": "recon.result",
    "Space": "space",
    "Settings": "settings",
    "InputError": "errors",
    "OutputError": "errors",
    "ProblemFile": "files.problem_file",
    "ReadOptions": "files.problem_file",
    "ResultFile": "files.result_file",
    "write_problem": "files.problem_writer",
    "Operator": "operators.base",
    "DenseMatrix": "operators.matrix",
    "SparseMatrix": "operators.matrix",
    "Transform": "operators.transform",
    "Mri": "operators.mri",
    "Nufft": "operators.nufft",
    "Radon": "operators.radon",
    "Fan": "operators.cone",
    "Cone": "operators.cone",
    "Convolution": "operators.convolution",
    "Mask": "operators.mask",
    "UserOperator": "operators.user",
    "adjoint_mismatch": "operators.adjoint_test",
    "bm3d": "denoisers.bm3d.stages",
    "bm4d": "denoisers.bm3d.stages",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
