"""What a run may ask of a prior, and of the instrument that offers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.denoisers.constraints import Constraint
from vamp_recon.denoisers.registry import constrained, make_denoiser
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Report, Solver
from vamp_recon.recon.survey import Survey
from vamp_recon.settings import Settings
from vamp_recon.space import Space
from vamp_recon.user_code import names_code

Ladder = tuple[str | Callable[..., Any], ...]


@dataclass(frozen=True)
class Prior(ABC):
    """A ladder of denoisers, cheapest first, and how to solve with it."""

    ladder: Ladder
    preference: int = 0  # in a tie, the lowest wins
    odds: float = 1.0  # against it: it must predict this many times better than the others
    constraints: tuple[Constraint, ...] = ()  # on every stage
    is_screened: bool = False  # it is run only if it denoises the leader's input about as well as the leader does
    allowance: float = 1.0  # the same, for a change of constraint: the most that it may at once do to the score
    starts_cold: bool = False  # it shares no estimate with other priors
    reheats: bool = True  # after another prior, it starts at the variance that held-out errors call for
    is_requested: bool = False  # by the user, so it is run whatever the survey says
    needs_order: bool = False  # it assumes that neighbours are alike, which a matrix's columns need not be

    is_separable: ClassVar[bool] = False  # it takes each sample alone, so the columns may be rescaled
    is_sparse: ClassVar[bool] = False
    pools_scales: ClassVar[bool] = False  # it is sparse in runs of samples
    is_gaussian: ClassVar[bool] = False
    has_strength: ClassVar[bool] = False  # a posterior mean has none to tune

    @abstractmethod
    def solver(self, model: Model, settings: Settings) -> Solver: ...

    def applies(self, survey: Survey) -> bool:
        return survey.is_smooth or not self.needs_order

    def inclusion(self, model: Model, state: Any, report: Report) -> Array | None:
        """The probability that each value is not 0, from a run's last state and report, if the prior is sparse."""
        return None

    def continues(self, other: "Prior") -> bool:
        """Whether a run may start from where one under the other prior ended."""
        return self.ladder == other.ladder

    @property
    def name(self) -> str:
        last = self.ladder[-1]
        return "+".join(
            (
                last if isinstance(last, str) else getattr(last, "__name__", "function"),
                *(each.name for each in self.constraints),
            )
        )

    @property
    def is_users(self) -> bool:
        """Whether it runs the user's code, whose cost is unknown."""
        return any(callable(choice) or names_code(choice) for choice in self.ladder)

    @property
    def patience(self) -> int:
        return max((each.patience for each in self.constraints), default=1)

    def denoisers(self, space: Space) -> tuple[Denoiser, ...]:
        return tuple(constrained(make_denoiser(choice, space), self.constraints, space) for choice in self.ladder)

    def toggled(self, constraint: Constraint) -> Self:
        if constraint in self.constraints:
            return replace(
                self, constraints=tuple(each for each in self.constraints if each != constraint), allowance=1
            )
        return replace(self, constraints=(*self.constraints, constraint), allowance=constraint.allowance)


@dataclass(frozen=True)
class Lineup:
    """What an instrument offers for one problem."""

    priors: tuple[Prior, ...]  # in the order in which they are run
    constraints: tuple[Constraint, ...] = ()  # each is tried on the winner, or off it
    steps: tuple[tuple[float, float], ...] = ((0.25, 1), (4, 1))  # of the line search: on the noise level and strength
