"""Which nuisance parameters are fitted: one after another, for as long as held-out measurements gain clearly."""

from collections.abc import Sequence

from vamp_recon.recon.fitting.nuisance import Nuisance, Values
from vamp_recon.recon.fitting.pilot import Pilot, Stage

_CLEAR, _STANDARD_ERRORS = 0.1, 2  # what a nuisance must gain in the end, to be kept
_SETTLED = 0.02  # what a round must gain, for there to be another
_MOST_ROUNDS = 25
_SIMPLER = 0.15  # of the best promise: enough for one that is listed earlier to go first
import os

LOG = print if os.environ.get("FL") else lambda *a: 0


def fitted_values(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance]) -> Values:
    kept: list[Nuisance] = []
    untried, is_settled = list(nuisances), False
    while (found := _most_promising(pilot, stage, untried)) is not None:
        nuisance, trial = found
        untried.remove(nuisance)
        if not is_settled:  # or it would get the credit for what more iterations gain anyway
            stage, is_settled = _settled(pilot, stage, []), True
        trial = _settled(pilot, pilot.solved(trial, 0, nuisance.restarts), [*kept, nuisance])
        before, after = pilot.outcome(stage, nuisance), pilot.outcome(trial, nuisance)
        LOG(
            "  tried",
            nuisance.field,
            round(after.score / before.score, 3),
            round(after.standard_error(before) / before.score, 3),
        )
        if before.score - after.score > max(_CLEAR * before.score, _STANDARD_ERRORS * after.standard_error(before)):
            stage, kept = trial, [*kept, nuisance]
    return _improved(pilot, stage, kept, uses_all=True).values


def _most_promising(pilot: Pilot, stage: Stage, untried: list[Nuisance]) -> tuple[Nuisance, Stage] | None:
    promises = []
    for nuisance in untried:
        if (trial := pilot.improved(stage, nuisance)) is not None:
            before, after = (pilot.outcome(each, nuisance).score for each in (stage, trial))
            gain = 1.0 if nuisance.restarts else (before - after) / (before or 1)
            promises += [(gain, nuisance, trial)] * (gain > nuisance.least_promise)
    LOG("  promise", {n.field: round(g, 3) for g, n, _ in promises})
    least = _SIMPLER * max((gain for gain, *_ in promises), default=0)
    return next(((nuisance, trial) for gain, nuisance, trial in promises if gain >= least), None)


def _improved(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance], uses_all: bool = False) -> Stage:
    for nuisance in nuisances:
        stage = stage if nuisance.restarts else pilot.improved(stage, nuisance, uses_all) or stage
    return stage


def _settled(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance]) -> Stage:
    """The parameters and x in turns."""
    score = pilot.outcome(stage).score
    for turn in range(1, _MOST_ROUNDS):
        after = pilot.solved(_improved(pilot, stage, nuisances), turn)
        before, score = score, pilot.outcome(after).score
        LOG("     ",round(score/before,2),{k:v.round(3) for k,v in after.values.items() if v.size<4})
        if not score < (1 - _SETTLED) * before:
            return after if score < (1 + _SETTLED) * before else stage
        stage = after
    return stage
