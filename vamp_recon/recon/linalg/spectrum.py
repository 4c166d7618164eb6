"""What VAMP needs to know of the eigenvalues of AᴴA: exactly, or by Lanczos quadrature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, inner

_MOST_NODES = 4096
_SETTLED = 1e-3


@dataclass(frozen=True)
class Quadrature:
    """Eigenvalues, and how many there are near each."""

    nodes: Array
    counts: Array

    def seen(self, shift: float) -> float:
        """Σ λ/(λ + shift): how many of the signal's dimensions the measurements settle."""
        return float(self.counts @ (self.nodes / (self.nodes + shift)))

    def unseen(self, shift: float, size: int) -> float:
        """size − seen(shift), without the cancellation."""
        return float(self.counts @ (shift / (self.nodes + shift))) + size - round(float(self.counts.sum()))


@dataclass(frozen=True)
class Spectrum:
    """One exact quadrature, or one from each random probe, for a signal of `size` unknowns."""

    estimates: tuple[Quadrature, ...]
    size: int
    calls: int = 0  # of the operator, to find it

    def seen(self, shift: float) -> float:
        return float(np.mean([estimate.seen(shift) for estimate in self.estimates]))

    @property
    def typical(self) -> float:
        """The mean eigenvalue, with each weighted by the energy that it measures."""
        return float(
            sum(one.counts @ one.nodes**2 for one in self.estimates)
            / sum(one.counts @ one.nodes for one in self.estimates)
        )

    def condition(self, shift: float) -> float:
        """Of the Gram matrix plus this shift."""
        nodes = self.estimates[0].nodes
        return float((nodes.max() + shift) / (nodes.min() + shift))

    def shift_for(self, condition: float) -> float:
        """The least shift that brings the Gram matrix's condition number down to about this."""
        nodes = self.estimates[0].nodes
        return max(float(nodes.max() / condition - nodes.min()), 0.0)

    def variance_ratio(self, shift: float) -> float:
        """v(A→B)/v(B→A) = γ/v(B→A) − 1 of the exact linear block, at shift = v_w/v(B→A).

        A γ that is a few percent too large stalls VAMP, and one too small costs little. So this errs low,
        by the standard error of the probes.
        """
        ratios = [max(one.unseen(shift, self.size), 1e-12) / one.seen(shift) for one in self.estimates]
        margin = np.std(ratios, ddof=1) / np.sqrt(len(ratios)) if len(ratios) > 1 else 0.0
        return float(np.mean(ratios) / (1 + margin / np.mean(ratios)))

    def noise_gain(self, shift: float) -> float:
        """What each unit of v_w adds to v(A→B)."""
        sums = [one.counts @ (one.nodes / (one.nodes + shift) ** 2) for one in self.estimates]
        return float(np.mean(sums)) * self.size / self.seen(shift) ** 2


def exact_quadrature(eigenvalues: Array, size: int) -> Quadrature:
    """The `size` largest eigenvalues, pooled in narrow bins if there are many."""
    values = np.maximum(np.sort(eigenvalues, axis=None)[-size:], 0).astype(float)
    if values.size <= _MOST_NODES:
        return Quadrature(values, np.ones(values.size))
    starts = np.unique(np.searchsorted(values, np.append(0, values[-1] * np.geomspace(1e-16, 1, _MOST_NODES))))
    counts = np.diff(starts, append=values.size)
    return Quadrature(np.add.reduceat(values, starts) / counts, counts.astype(float))


def lanczos_quadrature(gram: Callable[[Array], Array], probe: Array, count: int, most_steps: int) -> Quadrature:
    """Gauss quadrature of a Gram matrix with `count` eigenvalues, as one random probe sees it.

    It stops once more steps change nothing, even at the smallest shift that a solver is likely to ask for.
    """
    vector, previous = probe / energy(probe) ** 0.5, np.zeros_like(probe)
    diagonal: list[float] = []
    beside = [0.0]
    unseen = np.inf
    while True:
        image = gram(vector)
        diagonal.append(inner(vector, image))
        image -= diagonal[-1] * vector
        image -= beside[-1] * previous
        norm = energy(image) ** 0.5
        finished = len(diagonal) >= most_steps or norm <= 1e-5 * max(diagonal)
        if finished or len(diagonal) % 4 == 0:
            nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:], -1))
            result = Quadrature(np.maximum(nodes, 0), count * vectors[0] ** 2)
            before, unseen = unseen, result.unseen(1e-5 * diagonal[0], count)
            if finished or abs(unseen - before) <= _SETTLED * unseen:
                return result
        beside.append(norm)
        vector, previous = image / norm, vector
