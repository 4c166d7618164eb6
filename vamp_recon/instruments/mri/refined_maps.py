"""Coil maps refined together with the image, where they came from a centre of k-space that has gaps."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.recon.fitting.nuisance import Fit, Nuisance
from vamp_recon.recon.linalg.cg import Limits, conjugate_gradients
from vamp_recon.recon.scan import Scan

_COSINES, _SMOOTH = 12, 4  # along each axis; and the one whose usual size is half the first's
_FIRST, _LATER = Limits(6, 0.1), Limits(12, 0.03)


def _through(values: Array, shape: tuple[int, ...], is_back: bool = False) -> Array:
    """Maps from the amounts of their cosines, along the last two axes; or the adjoint of that."""
    down, across = (
        np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(_COSINES)) / n).astype(np.float32) for n in shape[-2:]
    )
    sizes = (1 / (1 + np.add.outer(*[(np.arange(_COSINES) / _SMOOTH) ** 2] * 2))).astype(np.float32)
    return down.T @ values @ across * sizes if is_back else down @ (values * sizes) @ across.T


def _across(change: Array, maps: Array) -> Array:
    """Without the part along the maps, which would only move shading and phase between them and the image."""
    squares = np.sum(abs(maps) ** 2, axis=0)
    return (change - maps * np.sum(maps.conj() * change, axis=0) / np.maximum(squares, 1e-30)) * (squares > 0)


class MapChanges(Nuisance):
    """(coils, 12, 12): the amounts of cosines that are added to the maps."""

    correction, field, changes_operator = "maps", "map_changes", True
    least_rounds, is_of_raw_scan = 3, False  # the coils may have been combined

    def applies(self, scan: Scan) -> bool:
        operator = scan.operator
        assert isinstance(operator, CoilOperator)
        has_block = operator.kind == "mri" and operator.space.axes[0] != "t"  # from which ESPIRiT does as well
        return operator.has_estimated_maps and not has_block

    def applied(self, scan: Scan, values: Array) -> Scan:
        operator = scan.operator
        assert isinstance(operator, CoilOperator) and operator.maps is not None
        maps = operator.maps + _across(_through(values, operator.maps.shape), operator.maps)
        maps /= np.maximum(np.linalg.norm(maps, axis=0), 1e-30)
        return replace(scan, operator=operator.with_maps(maps.astype(operator.maps.dtype)))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        operator, weights = fit.scan.operator, fit.weights.astype(fit.residual.real.dtype)
        assert isinstance(operator, CoilOperator) and operator.maps is not None
        maps, signal = operator.maps, fit.signal.astype(fit.residual.dtype)

        def back(y: Array) -> Array:
            products = (operator.coil_images(y * weights) * signal.conj()).reshape(len(maps), -1, *maps.shape[1:])
            return _through(_across(products.sum(axis=1), maps), maps.shape, is_back=True)

        def gram(amounts: Array) -> Array:
            return back(operator.with_maps(_across(_through(amounts, maps.shape), maps)).forward(signal))

        found = conjugate_gradients(gram, 0, back(fit.residual), None, _FIRST if values is None else _LATER)[0]
        return (found.solution + (0 if values is None else values), fit.signal) if energy(found.solution) else None

    def note(self, scan: Scan, values: Array) -> str:
        size = np.linalg.norm(_through(values, scan.operator.signal_shape), axis=0)
        return f"refined the coil maps together with the image, by {np.median(size):.1%}"
