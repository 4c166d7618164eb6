"""Predict a run: the driver's own loop and ladder, with each iteration replaced by its state evolution."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from vamp_recon.arrays import Array, decibels, power
from vamp_recon.errors import InputError
from vamp_recon.evolution.channel import Channel, channel_of
from vamp_recon.evolution.risk import measure_risk
from vamp_recon.operators.wrappers import OnComplexSignals
from vamp_recon.priors.catalogue import prior_named
from vamp_recon.recon.driver import Run
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.plan import make_plan
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.result import as_columns
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.solvers.amp import AMP
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext
from vamp_recon.settings import Settings

_BISECTIONS = 7


@dataclass(frozen=True)
class Prediction:
    """One value an iteration."""

    nmse_db: list[float]
    psnr_db: list[float]
    var_to_denoiser: list[float]
    denoiser: list[str]


@dataclass(frozen=True)
class _State:
    passed_on: float
    variance: float = inf
    errors: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Evolution(Solver):
    """Stands in for a solver."""

    channel: Channel
    signal: Array
    settings: Settings

    @property
    def climbs_by_slope(self) -> bool:  # type: ignore[override]
        return self.channel.is_amp

    def start(self, linear: Array | None = None) -> _State:
        return _State(max(float(self.signal.var()), 1e-20))

    def step(self, state: _State, context: StepContext) -> tuple[_State, Report]:
        channel, drop = self.channel, self.settings.cg_drop
        variance = channel.variance(state.passed_on)
        if drop is not None:
            variance = max(variance, min(drop * state.variance, channel.one_step_variance(state.passed_on)))
        risk = measure_risk(self.model, context.denoiser, self.signal, variance, channel.is_amp, self.settings.seed)
        step = (
            AMP if channel.is_amp else Step("vamp", is_calibrated=True, uses_spectrum=True, oscillates=drop is not None)
        )
        report = Report(
            step, risk.noisy, risk.estimate, variance, risk.passed_on, risk.error, channel.noise_var, residual=0.0
        )
        return _State(risk.passed_on, variance, (*state.errors, risk.error)), report


def measuring(problem: Problem, example: Array) -> Problem:
    """The problem with y replaced by the example's noiseless measurements."""
    operator, is_complex = problem.operator, problem.operator.is_complex or np.iscomplexobj(example)
    forward = (operator if operator.is_complex or not is_complex else OnComplexSignals(operator)).forward
    return replace(problem, y=operator.unpack(forward(example.astype(complex if is_complex else float))))


class Predictor:
    """State evolution for a problem's operator and noise, on the example signal that it is `measuring`."""

    def __init__(self, scan: Scan, example: Array, settings: Settings) -> None:
        if np.ptp(abs(example)) == 0 and np.ptp(example.real) == 0:
            raise InputError("/x_true is constant, so there is nothing to predict from")
        self._model = ModelMaker(settings)(scan)
        self._settings, self._channel = settings, channel_of(self._model, settings.algorithm)
        dtype = self._model.system.dtype
        self._signal = ((example if dtype.kind == "c" else example.real) / self._model.signal_unit).astype(dtype)
        self._parts = 2 if np.iscomplexobj(scan.y) and dtype.kind != "c" else 1  # real rows in a measurement
        self.unknowns = example.size
        self.sampling = self._channel.measurements / self._parts / self.unknowns
        self.noise_var = self._channel.noise_var * self._model.noise_unit

    def __call__(self, sampling: float | None = None, noise_var: float | None = None) -> Prediction:
        model, channel = self._model, self._channel
        if sampling is not None:
            channel = channel.sampled(sampling * self._parts)
        if noise_var is not None:
            channel = replace(channel, noise_var=max(noise_var / model.noise_unit, model.noise.least))
        evolution, settings = _Evolution(model, channel, self._signal, self._settings), self._settings
        plan = make_plan(model, prior_named(settings.denoisers or ()), settings)
        progress = Run(replace(plan, solver_for=lambda _: evolution), settings).to_the_end()
        if progress.status == "diverged":
            raise InputError(f"state evolution broke down: {progress.message}")
        errors, log = progress.state.errors, as_columns(progress.log)
        peak = float(abs(self._signal).max()) ** 2
        return Prediction(
            [decibels(error / power(self._signal)) for error in errors],
            [decibels(peak / error) for error in errors],
            log["var_to_denoiser"].tolist(),
            log["denoiser"].tolist(),
        )

    def sampling_for(self, psnr_db: float) -> float | None:
        """The least sampling ratio whose fixed point reaches this PSNR, or None if full sampling does not."""
        low, high = 0.01, 1 / self._parts
        if self(high).psnr_db[-1] < psnr_db:
            return None
        for _ in range(_BISECTIONS):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if self(middle).psnr_db[-1] >= psnr_db else (middle, high)
        return high
