"""A parameter of the model that is not wanted for itself, but spoils x if it is wrong."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.prior import Prior
from vamp_recon.recon.scan import Scan

Values = dict[str, Array]  # by `Nuisance.field`, in the user's units


@dataclass(frozen=True)
class Fit:
    """An estimate, and what it leaves of y. All is in the scan's units."""

    scan: Scan  # with the values so far applied
    signal: Array
    residual: Array
    weights: Array  # inverse variances, up to a factor; 0 for the measurements that must not be fitted
    forward: Callable[[Array], Array]
    absorbed: Callable[[Array], Array]  # the change in x that best gives this change in y
    is_rigid: bool  # the prior lets x absorb next to nothing

    @cached_property
    def predicted(self) -> Array:
        return self.scan.y - self.residual

    def sums(self, first: Array, second: Array, axes: tuple[int, ...] | None = None) -> Array:
        return np.asarray(np.sum((first.conj() * second).real * self.weights, axes, float))

    def step(self, slope: Array, axes: tuple[int, ...] | None = None) -> tuple[Array, Array]:
        """Gauss-Newton's step along ∂(A x − y)/∂θ with x fixed, and its precision.

        There is one θ for each place along the axes that are not summed over.
        """
        precision = self.sums(slope, slope, axes)
        return self.sums(slope, self.residual, axes) / (precision + 1e-3 * precision.mean() + 1e-30), precision

    def joint_step(self, slope: Array) -> tuple[float, Array]:
        """The same for one θ, most of whose effect x can absorb; and how much, for each unit of θ."""
        change = self.absorbed(slope)
        return float(self.step(slope - self.forward(change))[0]), change


class Nuisance(ABC):
    correction: ClassVar[str]  # its name for --corrections
    field: ClassVar[str]  # and under /fitted
    is_shared: ClassVar[bool] = True  # by all the slabs of a volume
    is_by_view: ClassVar[bool] = False  # so that a held-out view must lend half of itself to the fit
    changes_operator: ClassVar[bool] = False  # and not only y
    changes_rows: ClassVar[bool] = False  # that are fitted
    least_promise: ClassVar[float] = 0.03  # of the score: what its first step must gain, for it to be fitted at all
    least_gain = 0.1  # and what it must gain in the end, to be kept
    least_rounds: ClassVar[int] = 0  # once it is kept
    hides: ClassVar[bool] = False  # x can absorb it whole, unless the prior is rigid
    mimics_slips: ClassVar[bool] = False  # it can take up much of what wrong angles leave
    is_of_raw_scan: ClassVar[bool] = True  # its values mean the same before any other correction
    screens_itself: ClassVar[bool] = False  # it offers a step only on good evidence, and gains once x has followed
    restarts: ClassVar[bool] = False  # one step finds it, whatever x is, and leaves that x of no use

    def applies(self, scan: Scan) -> bool:
        return True

    def telling(self, scan: Scan, misses: Array) -> Array:
        """The part of the held-out misses, which are 0 elsewhere, in which the fault shows. It is judged by that."""
        return misses

    @abstractmethod
    def applied(self, scan: Scan, values: Array) -> Scan: ...

    @abstractmethod
    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        """Better values and the x that goes with them, or None if there is nothing to gain. At first there are none."""

    @abstractmethod
    def note(self, scan: Scan, values: Array) -> str:
        """What was found, and its size."""


class RigidPrior(Nuisance, ABC):
    """The level of a prior that leaves x little freedom. That prior comes with it, in `Scan.prior`."""

    prior: ClassVar[Prior]

    @abstractmethod
    def posed(self, scan: Scan) -> Scan:
        """With the measurements held out on which the prior shows its worth."""

    def applied(self, scan: Scan, values: Array) -> Scan:
        return replace(self.posed(scan), prior=self.prior)


def with_values(scan: Scan, nuisances: Sequence[Nuisance], values: Values) -> Scan:
    """In the order in which the instrument lists them."""
    if not values:
        return scan
    scan, notes = with_fixed_weights(scan), scan.notes
    for each in (each for each in nuisances if each.field in values):
        operator, measured = scan.as_measured  # it is kept in step, so that --holdout tests the model that was solved
        before, scan = scan, each.applied(scan, values[each.field])
        if operator is before.operator:
            measured = (
                measured if each.changes_operator else each.applied(replace(before, y=measured), values[each.field]).y
            )
            scan = replace(scan, as_measured=(scan.operator, measured))
        notes += (f"{each.note(scan, values[each.field])} ({each.correction})",)
    return replace(scan, notes=notes)


def with_fixed_weights(scan: Scan) -> Scan:
    """Photons are counted before any correction, so the noise must not follow y as it is corrected."""
    y, likelihood = scan.likelihood.as_gaussian(scan.y)
    return replace(scan, y=y, likelihood=likelihood)
