"""An `--operator` for `simulate cg-vamp` files. It hides the spectrum, so that the solver has to use CG."""

from typing import Any

from scipy.sparse.linalg import LinearOperator

from vamp_recon import Transform


def build(fields: dict[str, Any]) -> LinearOperator:
    size = fields["signs"].size
    known = Transform("dct", (size,), fields["rows"], signs=fields["signs"], gains=fields.get("gains"))
    return LinearOperator((fields["rows"].size, size), known.forward, known.adjoint, dtype=float)
