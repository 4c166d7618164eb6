"""The training of Perelli and Davies: risk and cost tables, state evolution on them, and switch points."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from vamp_recon.arrays import Array, power
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.evolution.channel import Channel
from vamp_recon.evolution.risk import measure_risk
from vamp_recon.recon.ladder import quarter_slope
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import StepContext, denoise

_LEVEL_RATIO = 3  # between the variances of a table
_MOST_LEVELS = 16
_LONGEST_STAGE = 30
_HORIZON = 200
_CLOSE = 10**0.02  # within 0.2 dB of the final error


def time_to_reach(goal: float, log_errors: Array, clock: Array | list[float]) -> float:
    """When the error first falls to `goal`, read between iterations."""
    return float(np.interp(-goal, -np.minimum.accumulate(log_errors), clock))


@dataclass(frozen=True)
class RiskTable:
    """One denoiser on one image: logarithms, by rising variance."""

    variances: Array
    errors: Array
    passed_on: Array

    def at(self, variance: float) -> tuple[float, float]:
        error, passed_on = (np.interp(np.log(variance), self.variances, row) for row in (self.errors, self.passed_on))
        return float(np.exp(error)), float(np.exp(passed_on))


@dataclass(frozen=True)
class Training:
    channel: Channel
    starts: list[float]  # each image's error before the first iteration
    tables: list[list[RiskTable]]  # by image, then by stage
    costs: list[float]  # seconds an iteration on each stage, the operator's included

    def evolve(self, image: int, switch_at: Sequence[int]) -> tuple[list[float], list[float]]:
        """The error after each iteration, and the time by then."""
        stages = [sum(start <= iteration for start in switch_at) for iteration in range(_HORIZON)]
        errors, passed_on = [], self.starts[image]
        for iteration, stage in enumerate(stages):
            error, passed_on = self.tables[image][stage].at(self.channel.variance(passed_on))
            errors.append(error)
            if iteration > max(switch_at, default=0) and abs(error / errors[-2] - 1) < 1e-4:
                break
        return errors, list(accumulate(self.costs[stage] for stage in stages[: len(errors)]))

    def seconds(self, switch_at: Sequence[int]) -> float:
        """The mean time to come near the last stage's final error, read between iterations so that ties are rare."""
        times = []
        for image in range(len(self.tables)):
            errors, clock = self.evolve(image, switch_at)
            times.append(time_to_reach(np.log(_CLOSE * errors[-1]), np.log(errors), clock))
        return float(np.mean(times))

    def quarter_slope_rule(self) -> list[int]:
        """Each image's own switch points, averaged."""
        found = []
        for image in range(len(self.tables)):
            points: list[int] = []
            for stage in range(len(self.costs) - 1):
                start = points[-1] if points else 0
                errors = [self.starts[image], *self.evolve(image, points)[0]][start:]
                lengths = range(1, min(len(errors), _LONGEST_STAGE))
                ended = (n for n in lengths if quarter_slope(errors[: n + 1], *self.costs[stage : stage + 2]))
                points.append(start + next(ended, lengths[-1]))
            found.append(points)
        return [round(point) for point in np.mean(found, axis=0)]

    def least_time_rule(self) -> list[int]:
        """The quickest schedule that gives every stage a turn, by improving one stage's length at a time."""
        lengths, before = [1] * (len(self.costs) - 1), None
        while lengths != before:
            before = lengths
            for stage in range(len(lengths)):
                trials = ([*lengths[:stage], length, *lengths[stage + 1 :]] for length in range(1, _LONGEST_STAGE))
                lengths = min(trials, key=lambda trial: self.seconds(list(accumulate(trial))))
        return list(accumulate(lengths))


def _seconds(work: Callable[[], object]) -> float:
    """The least of a few timings, so that compiling and other jobs do not count."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 2):
        clock = time.perf_counter()
        work()
        times.append(time.perf_counter() - clock)
    return min(times)


def _iteration_costs(
    model: Model, channel: Channel, ladder: Sequence[Denoiser], signal: Array, variance: float
) -> list[float]:
    system, rng = model.system, np.random.default_rng(0)

    def linear_half() -> object:
        residual = system.forward(signal)
        if channel.is_amp:
            return system.adjoint(residual)
        return system.forward(
            linear_block.solve(system, residual, channel.noise_var / variance, None, Limits(20, 0.1))[0]
        )

    def denoising(denoiser: Denoiser) -> float:
        return _seconds(lambda: denoise(model, StepContext(denoiser, rng, ()), signal, variance))

    operator = _seconds(linear_half)
    return [operator + denoising(denoiser) for denoiser in ladder]


def train(
    model: Model,
    channel: Channel,
    ladder: Sequence[Denoiser],
    images: Sequence[Array],
    seed: int,
    on_table: Callable[[], None],
) -> Training:
    """Each image is scaled to the power of the problem's signal, which is 1 in the model's units."""
    signals = [(image / power(image) ** 0.5).astype(model.system.dtype) for image in images]
    starts = [float(signal.var()) for signal in signals]

    def table(denoiser: Denoiser, signal: Array) -> RiskTable:
        """From the first variance down, until past the denoiser's fixed point."""
        rows: list[tuple[float, float, float]] = []
        variance = channel.variance(float(signal.var()))
        while len(rows) < _MOST_LEVELS:
            risk = measure_risk(model, denoiser, signal, variance, channel.is_amp, seed)
            rows.append((variance, risk.error, risk.passed_on))
            if channel.variance(risk.passed_on) >= variance and len(rows) > 1:
                break
            variance /= _LEVEL_RATIO
        on_table()
        return RiskTable(*np.log(rows[::-1]).T)

    tables = [[table(denoiser, signal) for denoiser in ladder] for signal in signals]
    return Training(
        channel, starts, tables, _iteration_costs(model, channel, ladder, signals[0], channel.variance(starts[0] / 10))
    )
