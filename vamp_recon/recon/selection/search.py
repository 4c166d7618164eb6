"""Which candidates are tried, and in what order. Every comparison is left to `rule.winner`."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from math import inf

from vamp_recon.recon.noise_level import plainly_differ
from vamp_recon.recon.prior import Lineup, Prior
from vamp_recon.recon.selection.rule import Candidate, Outcome, Trial, winner

Steps = Generator[Candidate, None, None]  # by the time that it resumes, the candidate's trial has been appended

_WORTHWHILE = 0.05  # of the score; after a step that gains less, the next one loses
_BINDING = 0.5  # a residual that shows less than this share of a floored level is held up by the floor


@dataclass(frozen=True)
class Search:
    lineup: Lineup
    previews: tuple[Prior, ...] = ()
    stated: float | None = None  # the noise level
    doubts_stated: bool = False
    floor: float | None = None  # the instrument's bound on a learned level
    tunes_noise: bool = False  # no level is stated, and only held-out measurements show the model's own error

    def replayed(self, outcomes: Sequence[Outcome]) -> tuple[list[Trial], Candidate | None]:
        """The trials so far, and the next candidate if there is one. So only outcomes need to be saved."""
        trials: list[Trial] = []
        for candidate in self._candidates(trials):
            if len(trials) == len(outcomes):
                return trials, candidate
            trials.append(Trial(candidate, outcomes[len(trials)]))
        return trials, None

    def _candidates(self, trials: list[Trial]) -> Steps:
        level = None if self.doubts_stated else self.stated
        is_stated = level is not None
        for prior in self.previews:
            yield Candidate(prior, level, is_stated=is_stated, is_preview=True)

        for prior in self.lineup.priors:
            if self.tunes_noise and (tunable := [trial for trial in trials if _is_tunable(trial)]):
                level = winner(tunable).outcome.noise_var
            yield Candidate(prior, level, is_floored=not prior.is_sparse, is_stated=is_stated)

        for trial in sorted(filter(_is_tunable, trials), key=lambda trial: trial.score):
            if trial is winner(trials) or not trial.candidate.prior.is_screened:
                yield from self._line_search(trials, trial)

        for constraint in self.lineup.constraints:
            if _is_tunable(best := winner(trials)):
                yield replace(best.candidate, prior=replace(best.candidate.prior.toggled(constraint), is_screened=True))

        best = winner(trials)
        if self.stated is not None and self.doubts_stated:
            is_far = plainly_differ(best.outcome.noise_var, self.stated)
            yield replace(_again(best), noise_var=self.stated, is_stated=True, is_doubted=is_far)
        elif is_stated and (best.is_refuted or not best.outcome.noise_shown):
            yield replace(_again(best), noise_var=None, is_stated=False)

    def _line_search(self, trials: list[Trial], start: Trial) -> Steps:
        """It starts high, since at too low a level block matching weaves the model's errors into false texture."""
        if not self.tunes_noise:
            shown, level = start.outcome.noise_shown, start.outcome.noise_var
            if start.candidate.noise_var is None and 0 < shown < _BINDING * level < (self.floor or 0):
                yield replace(_again(start), is_floored=False)  # what looked like noise may be sharp detail
            return
        for level, strength in self.lineup.steps:
            last, gain, taken = start, inf, len(trials)
            while gain > 1 + _WORTHWHILE and last.score < gain**2 * winner(trials).score:  # or it is out of reach
                candidate = _again(last)
                yield replace(
                    candidate, noise_var=last.outcome.noise_var * level, strength=candidate.strength * strength
                )
                last, gain = trials[-1], last.score / (trials[-1].score or inf)
            if any(trial.score < start.score for trial in trials[taken:]):
                return


def _is_tunable(trial: Trial) -> bool:
    return trial.candidate.prior.has_strength and trial.outcome.losses is not None


def _again(trial: Trial) -> Candidate:
    """The candidate, to be varied and run to its end."""
    return replace(trial.candidate, prior=replace(trial.candidate.prior, is_screened=False), is_preview=False)
