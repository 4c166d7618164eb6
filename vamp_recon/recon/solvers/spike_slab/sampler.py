"""`spike-slab`: the posterior mean of a sparse signal, by Markov chains over its support.

Message passing gives all unknowns one variance, and so fails where columns are alike. Here the values on a support are
integrated out exactly, and columns that y cannot tell apart share an effect.
"""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, power
from vamp_recon.errors import InputError
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext
from vamp_recon.recon.system import System

NAME = "spike-slab"
MOST_COLUMNS, MOST_ENTRIES = 4096, 2**22
_MOST_ACTIVE = 64
_CHAINS, _BURN_IN, _KEPT = 8, 10, 5  # the last two in sweeps
_MOVES = 4  # in a sweep, for each value on the support
_COOLING = 0.01  # of the noise level, in a sweep at most
_SEARCH_DOF = 2  # a few short chains understate the spread among supports
_TEMPERATURE = 3  # at which chains are weighed: their mean log posterior scatters by about this much
_SAMPLING = Step("sampling", is_calibrated=False, uses_spectrum=False, has_more=True, denoises=False)
_SAMPLED = Step("sampling", is_calibrated=True, uses_spectrum=False, is_final=True, denoises=False)


def is_within_reach(system: System) -> bool:
    return system.space.size <= MOST_COLUMNS and system.rows.size * system.space.size <= MOST_ENTRIES


@dataclass(frozen=True)
class Chain:
    """Means over one chain's samples, for the columns of `DenseSvd.correlations`."""

    log_posterior: float
    values: Array
    squares: Array
    inclusion: Array
    fit_energy: float  # of A x, with its variance on each support
    noise_var: float
    is_full: bool  # the signal is too dense for it


@dataclass(frozen=True)
class SamplerState:
    chains: tuple[Chain, ...] = ()

    def mean(self, field: str) -> Array:
        """A chain may stay near a support that others have left, so each counts by how probable its own are."""
        logs = np.array([chain.log_posterior for chain in self.chains])
        weights = np.exp((logs - logs.max()) / _TEMPERATURE)
        return np.tensordot(weights / weights.sum(), np.array([getattr(chain, field) for chain in self.chains]), 1)


@dataclass(frozen=True)
class SpikeSlabSampler(Solver):
    """Each iteration runs one more chain, from an empty support."""

    def start(self, linear: Array | None = None) -> SamplerState:
        if not is_within_reach(self.model.system):
            raise InputError(
                f"--denoisers {NAME} takes up to {MOST_COLUMNS} unknowns and {MOST_ENTRIES:,} entries of A; use gm"
            )
        if not self.model.system.is_small:
            self.model.system.counter.calls += self.model.system.dense.calls
        return SamplerState()

    def step(self, state: SamplerState, context: StepContext) -> tuple[SamplerState, Report]:
        model, system = self.model, self.model.system
        state = SamplerState((*state.chains, self._chain(context.rng)))
        values, (gram, norms) = state.mean("values"), system.dense.correlations
        estimate, variance = (
            (values / norms).reshape(system.shape).astype(system.dtype),
            float(self._variances(state).mean()),
        )
        estimate = np.maximum(estimate, 0) if model.nonnegative else estimate
        # The slope of a posterior mean is its covariance over the noise variance.
        noise_var = float(state.mean("noise_var"))
        used = (float(state.mean("fit_energy")) - np.vdot(values, gram @ values).real) / noise_var
        dof = float(np.clip(1 - (used + _SEARCH_DOF) / system.measurements, 0.01, 1))
        if state.mean("is_full") > 0.5:  # the cap, and not the data, ended its search; it must not hold others back
            dof = 0.01
        is_done = len(state.chains) == _CHAINS or all(chain.is_full for chain in state.chains)
        level = noise_var if model.noise.given is None else model.noise.given
        step = _SAMPLED if is_done else _SAMPLING
        return state, Report(step, estimate, estimate, variance, variance, variance, level, residual_dof=dof)

    def _variances(self, state: SamplerState) -> Array:
        spreads = np.maximum(state.mean("squares") - abs(state.mean("values")) ** 2, 0) + 1e-30
        return np.asarray(spreads / self.model.system.dense.correlations[1] ** 2).reshape(self.model.system.shape)

    def sampled_error(self, state: SamplerState, rng: np.random.Generator) -> float | None:
        """A signal that fills the largest support is not sparse, and its posterior here means nothing."""
        values = state.mean("values") / self.model.system.dense.correlations[1]
        return power(values) if state.mean("is_full") > 0.5 else None

    def variance_map(self, state: SamplerState, rng: np.random.Generator) -> Array:
        return self._variances(state)

    def _chain(self, rng: np.random.Generator) -> Chain:
        """The noise level and the slab's variance follow the support, by stochastic EM."""
        from vamp_recon.recon.solvers.spike_slab.moves import sweep

        model, system = self.model, self.model.system
        (correlations, norms), y = system.dense.correlations, model.y.ravel().astype(system.dense.matrix.dtype)
        overlaps, count, size = (y.conj() @ system.dense.matrix).conj() / norms, system.measurements, len(norms)
        gram = np.block([[correlations, overlaps[:, None]], [overlaps.conj(), energy(y)]])
        half, diagonal = (1.0 if y.dtype.kind == "c" else 0.5), np.arange(size)
        most = max(min(_MOST_ACTIVE, count // 2, size), 1)
        least_noise = max(model.noise.given or 0, model.noise.least, 1e-11 * energy(y))
        support, noise_var, slab = np.zeros(0, np.int64), max(energy(y) / count, least_noise), energy(y) / 4
        values, squares, inclusion, sums = np.zeros(size, y.dtype), np.zeros(size), np.zeros(size), np.zeros(3)
        for index in range(-_BURN_IN, _KEPT):
            ridge, active = model.strength**2 * noise_var / slab, len(support)
            gram[diagonal, diagonal] = correlations.diagonal() + ridge
            log_odds = np.log((active + 1) / (2 * size - active))  # the share that is not 0 is Beta(1, N)
            draws, least = (
                rng.uniform(1e-12, 1 - 1e-12, (_MOVES * active + 10, 4)),
                0.0 if model.nonnegative else -np.inf,
            )
            support, rows = sweep(gram, ridge, model.strength**2 * noise_var, log_odds, least, support, most, draws)

            active, inverse = len(support), np.linalg.inv(np.triu(rows[:, support]))
            means, spreads = inverse @ rows[:, -1], np.sum(abs(inverse) ** 2, axis=1)
            penalised = max(energy(y) - energy(rows[:, -1]), 1e-12 * energy(y))
            shown = (penalised - ridge * energy(means)) / max(count - active, 1)
            noise_var = max(shown, least_noise, _COOLING * noise_var * (index < 0))
            slab = max((energy(means) + noise_var) / max(active, 1), noise_var)
            if index < 0:
                continue
            values[support] += means
            squares[support] += abs(means) ** 2 + noise_var * spreads
            inclusion[support] += 1
            log_likelihood = -half * (count * np.log(penalised) - np.sum(np.log(abs(inverse.diagonal()) ** 2 * ridge)))
            fit = energy(rows[:, -1]) - ridge * energy(means) + noise_var * (active - ridge * spreads.sum())
            sums += log_likelihood + active * (np.log((active + 0.5) / (2 * size)) - 1), fit, noise_var
        log_posterior, fit, noise_var = (sums / _KEPT).tolist()
        is_full = len(support) >= most - 1 and most < size
        return Chain(log_posterior, values / _KEPT, squares / _KEPT, inclusion / _KEPT, fit, noise_var, is_full)
