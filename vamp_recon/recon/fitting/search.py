"""Which nuisance parameters are fitted: one after another, for as long as held-out measurements gain clearly."""

from collections.abc import Sequence

from vamp_recon.recon.fitting.nuisance import Nuisance, RigidPrior, Values
from vamp_recon.recon.fitting.pilot import Pilot, Stage

_STANDARD_ERRORS = 2
_SETTLED = 0.02  # what a round must gain, for there to be another
_MOST_ROUNDS, _HORIZON = 25, 8


def fitted_values(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance]) -> Values:
    kept: list[Nuisance] = []
    untried, is_settled = list(nuisances), False
    while (found := _first_promising(pilot, stage, untried)) is not None:
        nuisance, trial = found
        untried.remove(nuisance)
        if not is_settled:  # or it would get the credit for what more iterations gain anyway
            stage, is_settled = _settled(pilot, stage, []), True
        trial = _settled(pilot, pilot.solved(trial, nuisance.restarts), [*kept, nuisance])
        if _is_clearly_better(pilot, trial, stage, nuisance):
            kept.append(nuisance)
            stage = _advanced(pilot, trial, kept, nuisance.least_rounds)
    return _improved(pilot, stage, kept, uses_all=True).values


def with_rigid_prior(pilot: Pilot, stage: Stage, rigid: RigidPrior, hidden: Sequence[Nuisance]) -> Values:
    """The stage's values; and if this prior predicts clearly better, its level and what it has brought to light."""
    rounds = rigid.prior.patience // 2
    trial = _settled(pilot, pilot.under(stage, rigid.prior), [rigid, *hidden], rounds)
    while _is_clearly_better(pilot, trial, stage, rigid):  # the usual prior has as long to catch up
        before, stage = pilot.outcome(stage).score, _advanced(pilot, stage, [], rounds)
        pace = pilot.outcome(stage).score / before
        if not before * pace**_HORIZON < pilot.outcome(trial).score:
            return trial.values
    return stage.values


def _is_clearly_better(pilot: Pilot, trial: Stage, stage: Stage, nuisance: Nuisance) -> bool:
    before, after = pilot.outcome(stage, nuisance), pilot.outcome(trial, nuisance)
    if nuisance.changes_rows:
        before, after = pilot.without(stage, trial), pilot.without(trial, trial)
    chance = _STANDARD_ERRORS * after.standard_error(before)
    return before.score - after.score > max(nuisance.least_gain * before.score, chance)


def _first_promising(pilot: Pilot, stage: Stage, untried: list[Nuisance]) -> tuple[Nuisance, Stage] | None:
    for nuisance in untried:
        if (trial := pilot.improved(stage, nuisance)) is not None:
            before, after = (pilot.outcome(each, nuisance).score for each in (stage, trial))
            if nuisance.screens_itself or after < (1 - nuisance.least_promise) * before:
                return nuisance, trial
    return None


def _improved(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance], uses_all: bool = False) -> Stage:
    for nuisance in nuisances:
        stage = stage if nuisance.restarts else pilot.improved(stage, nuisance, uses_all) or stage
    return stage


def _advanced(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance], rounds: int) -> Stage:
    for _ in range(rounds):
        stage = pilot.solved(_improved(pilot, stage, nuisances))
    return stage


def _settled(pilot: Pilot, stage: Stage, nuisances: Sequence[Nuisance], rounds: int = 1) -> Stage:
    """The parameters and x in turns, until so many rounds gain little. The first few may lose, if they are many."""
    stage = _advanced(pilot, stage, nuisances, 2 * (rounds - 1))
    for _ in range(_MOST_ROUNDS):
        after = _advanced(pilot, stage, nuisances, rounds)
        ratio = pilot.outcome(after).score / (pilot.outcome(stage).score or 1)
        if not ratio < (1 - _SETTLED) ** rounds:
            return after if ratio < 1 + _SETTLED else stage
        stage = after
    return stage
