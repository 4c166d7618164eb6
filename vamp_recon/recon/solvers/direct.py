"""An instrument's own one-step image, such as filtered back-projection."""

from collections.abc import Callable
from dataclasses import dataclass

from vamp_recon.arrays import Array, power
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext, best_constant

_DIRECT = Step(
    "direct", is_calibrated=True, uses_spectrum=False, is_final=True, shows_noise=False, denoises=False, fits_y=False
)


@dataclass(frozen=True)
class Direct(Solver):
    """`halves` gives two images, each from half of y. Their difference shows the noise and streaks in their mean."""

    halves: Callable[[], tuple[Array, Array]]

    def start(self, linear: Array | None = None) -> None:
        return None

    def step(self, state: None, context: StepContext) -> tuple[None, Report]:
        first, second = self.halves()
        estimate = self.model.system.confined((first + second) / 2)
        error_var = power(self.model.system.confined(first - second)) / 4
        noise_var = self.model.first_noise_var(best_constant(self.model)[1])
        return None, Report(_DIRECT, estimate, estimate, error_var, error_var, error_var, noise_var, residual=0.0)
