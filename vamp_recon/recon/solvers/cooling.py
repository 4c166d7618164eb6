"""Douglas-Rachford whose variance follows VAMP's own rule, from a high start and with a bounded fall."""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy, power
from vamp_recon.recon.linalg.cg import Limits, Warm
from vamp_recon.recon.noise_level import GAPS, residual_dof
from vamp_recon.recon.solvers import douglas_rachford
from vamp_recon.recon.solvers.base import Handover, Report, Solver, Step, StepContext, best_constant, denoise
from vamp_recon.recon.solvers.douglas_rachford import Split
from vamp_recon.recon.solvers.gaussian import ByCg

SYMMETRIC = Step("symmetric", is_calibrated=False, uses_spectrum=True)


@dataclass(frozen=True)
class Cooling:
    patient_ratio: float  # from one variance to the next while the estimate moves: a sudden fall freezes what is wrong
    moving: float  # a squared step, as a share of the estimate's own error
    unprobed: int  # iterations that go without a probe of α, once one has moved the variance little
    noise_change: tuple[float, float]  # the most that the noise level is divided and multiplied by in an iteration
    cg: Limits  # each solve starts from the last, so few steps do
    least_ratio: float = 0.5
    improving: float = 0.95
    wary_steps: int = 10  # of CG, once steps have grown, which too few of them can cause
    settled: float = 0.1
    far: float = 0.15
    most_miss: float = 4  # the estimate's mean squared residual, over a learned noise level
    relaxation: float = 1.5
    least_relaxation: float = 0.7
    relaxation_cut: float = 0.8


# Spikes find their places slowly, and α jumps as one of a few crosses the threshold, which the noise must not follow.
FOR_CURVES = Cooling(patient_ratio=0.95, moving=0.02, unprobed=0, noise_change=(1.1, 1.5), cg=Limits(10, 0.1))
FOR_IMAGES = Cooling(patient_ratio=0.8, moving=inf, unprobed=3, noise_change=(inf, inf), cg=Limits(2, 0.25))


@dataclass(frozen=True)
class CoolingState:
    split: Split
    var_to_denoiser: float
    var_to_linear: float
    noise_var: float
    relaxation: float | None = None  # ρ, once it has been cut
    alpha: float = 0.0
    until_probe: int = 0
    target: float = 0.0  # the variance that VAMP's rule last gave

    def weakened(self, ratio: float) -> "CoolingState":
        """For a denoiser that assumes this share of the variance. It removes less, and u is what it removes."""
        return replace(self, split=replace(self.split, dual=self.split.dual * ratio)) if ratio < 1 else self


def _contrast(image: Array) -> float:
    """About the image's variance, but not diluted by empty background."""
    squares = abs(image - image.mean()) ** 2
    return energy(squares) / (2 * float(squares.sum()) + 1e-30)


@dataclass(frozen=True)
class CooledDouglasRachford(Solver):
    rule: Cooling
    cg_steps: int | None
    is_smooth: bool

    @property
    def _usual_start(self) -> float:
        """Of the noise level."""
        return self.model.first_noise_var(best_constant(self.model)[1])

    def start(self, linear: Array | None = None) -> CoolingState:
        """From the linear estimate; for an image, the smoothest one, as the iteration fills wide gaps only slowly."""
        model = self.model
        if linear is None or not self.is_smooth:
            tikhonov = ByCg(model, self.is_smooth, self.cg_steps)
            state, report = tikhonov.step(tikhonov.start(), None)
            noise_var = state.noise_var
            if not (self.is_smooth or model.system.is_exact):  # CG finds spikes only along a path from heavy noise
                noise_var = max(noise_var, best_constant(model)[1] / model.system.measurements)
            return self.start_from(report.estimate, noise_var)
        start = self.start_from(linear, self._usual_start)
        is_shown = model.held_out and model.noise.shows
        return replace(start, var_to_denoiser=model.restart_variance(linear)) if is_shown else start

    def resumed(self, state: CoolingState, handover: Handover) -> CoolingState:
        """Under a denoiser that is alike, α need not be probed at once."""
        state = replace(
            self.for_new_operator(state) if handover.has_more_rows else state,
            var_to_denoiser=max(state.var_to_denoiser, handover.variance),
            noise_var=handover.noise_var,
            relaxation=None,
            until_probe=3 * handover.is_alike,
        )
        return state.weakened(handover.weakening)

    def for_new_operator(self, state: CoolingState) -> CoolingState:
        warm = state.split.warm
        warm = warm and Warm(warm.solution, self.model.system.normal(warm.solution))
        return replace(state, split=replace(state.split, warm=warm))

    def moved_to(self, state: CoolingState, estimate: Array) -> CoolingState:
        return replace(state, split=replace(state.split, estimate=self.model.system.confined(estimate)), until_probe=0)

    def residual_dof(self, state: CoolingState, report: Report) -> float:
        """At v(B→A); or at what the step's own variance stands for, if the last α alone would flatter the run."""
        system, variance = self.model.system, report.var_to_linear
        if not self.model.held_out:
            variance = max(
                variance, report.var_to_denoiser / system.spectrum.variance_ratio(report.noise_var / variance)
            )
        return residual_dof(system, report.noise_var, variance)

    def start_from(self, estimate: Array, noise_var: float) -> CoolingState:
        system = self.model.system
        noise_level = noise_var * system.unknowns / system.trace
        spread = energy(system.confined(estimate - estimate.mean())) / system.unknowns
        level = max(spread, noise_level)
        if system.measurements > system.unknowns:  # the start is already close
            level = min(level, max(10 * noise_level, 1e-3 * level))
        return CoolingState(Split(estimate, system.constant(0)), level, level, noise_var)

    def step(self, state: CoolingState, context: StepContext) -> tuple[CoolingState, Report]:
        model, rule, variance, alpha = self.model, self.rule, state.var_to_denoiser, state.alpha
        relaxation, probing = state.relaxation or rule.relaxation, state.until_probe == 0
        if len(context.changes) > 2 and context.changes[-1] > context.changes[-2]:  # the mark of a cycle of two
            relaxation = max(rule.relaxation_cut * relaxation, rule.least_relaxation)

        def denoiser(noisy: Array) -> Array:
            nonlocal alpha
            estimate, alpha = denoise(model, context, noisy, variance, None if probing else alpha, state.split.estimate)
            return estimate

        limits = replace(
            rule.cg,
            steps=self.cg_steps
            or (rule.cg.steps if relaxation == rule.relaxation else max(rule.cg.steps, rule.wary_steps)),
        )
        stepped = douglas_rachford.step(
            model.system, model.y, state.split, state.noise_var / variance, relaxation, denoiser, limits
        )
        split, var_to_linear = stepped.split, variance * alpha / (1 - alpha)
        noise_var, target, until_probe = state.noise_var, state.target, state.until_probe - 1
        # Before the two steps agree, the linear one fits y too well. A level that followed it would keep them apart.
        residual = None if self.is_smooth else energy(model.y - model.system.forward(split.estimate))
        if probing:
            learned = model.next_noise_var(noise_var, stepped.fitted, var_to_linear)
            if residual and model.noise.given is None:
                learned = max(learned, residual / model.system.measurements / rule.most_miss)
            noise_var = min(max(learned, noise_var / rule.noise_change[0]), noise_var * rule.noise_change[1])
            target = var_to_linear * model.system.spectrum.variance_ratio(noise_var / var_to_linear)
            target = min(target, self._ceiling(split.estimate, noise_var))
            # Far above that level, or at it, the next probes would change nothing.
            until_probe = rule.unprobed * (target < variance * rule.far or abs(target / variance - 1) < rule.settled)
        step = power(split.estimate - state.split.estimate) / (alpha * variance)
        next_variance = max(target, variance * self._least_ratio(context.scores, noise_var, step))
        is_annealing = noise_var == state.noise_var / rule.noise_change[0] and noise_var > self._usual_start
        after = CoolingState(split, next_variance, var_to_linear, noise_var, relaxation, alpha, until_probe, target)
        return after.weakened(next_variance / variance), Report(
            SYMMETRIC,
            stepped.noisy,
            split.estimate,
            variance,
            var_to_linear,
            alpha * variance * min(model.strength, 1),
            noise_var,
            stepped.cg_steps,
            residual=residual,
            fitted=stepped.fitted,
            is_annealing=is_annealing,
        )

    def _least_ratio(self, scores: tuple[float, ...], noise_var: float, step: float) -> float:
        """While held-out measurements are predicted clearly better each time, gaps are still filling."""
        is_improving = len(scores) > 1 and GAPS * noise_var < scores[-1] < self.rule.improving * scores[-2]
        return max(self.rule.least_ratio, self.rule.patient_ratio * (is_improving or step > self.rule.moving))

    def _ceiling(self, estimate: Array, noise_var: float) -> float:
        """The most that v(A→B) may be.

        An instrument puts its noise where it measures best, and does not spread it as a random matrix does. In heavy
        noise VAMP's rule raises the variance, the pull of the data rises with it, and that noise passes for signal.
        """
        if not (self.model.is_image and self.is_smooth) or self.model.system.traits.looks_random:
            return inf
        return max(_contrast(estimate), noise_var / self.model.system.spectrum.typical)
