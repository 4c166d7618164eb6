"""The rule and the search, on outcomes that are made up. Each test fails if its part is switched off."""

from dataclasses import replace

import numpy as np
import pytest

from vamp_recon.denoisers.constraints import DARK
from vamp_recon.priors.catalogue import MIXTURE, RIDGE, TV, WAVELETS
from vamp_recon.recon.prior import Lineup
from vamp_recon.recon.selection.rule import Candidate, Outcome, Trial, winner
from vamp_recon.recon.selection.screening import is_out_of_reach
from vamp_recon.recon.selection.search import Search

BLOCKS = np.linspace(-0.5, 0.5, 64)


def trial(prior, score, scatter=0.0, stated=False, **outcome):
    candidate = Candidate(prior, 1.0 if stated else None, is_stated=stated)
    return Trial(candidate, Outcome(score + scatter * BLOCKS, **{"noise_var": 1.0, "noise_shown": 1.0} | outcome))


def test_the_standard_error_is_that_of_paired_differences(rng):
    shared = 10 * rng.random(64)
    one, other = (Outcome(shared + rng.random(64)) for _ in range(2))
    assert one.standard_error(other) == pytest.approx(np.std(one.losses - other.losses, ddof=1) / 8)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
@pytest.mark.parametrize(("scatter", "prior"), [(2.0, RIDGE), (1.0, MIXTURE)])  # standard errors of 0.074 and 0.037
def test_preference_decides_within_one_standard_error_and_no_farther(scatter, prior, unit):
    trials = [trial(MIXTURE, unit), trial(RIDGE, 1.05 * unit, scatter * unit)]
    assert winner(trials).candidate.prior == winner(trials[::-1]).candidate.prior == prior


def test_scores_closer_than_their_resolution_are_tied():
    assert winner([trial(MIXTURE, 1), trial(RIDGE, 1.02, resolution=0.03)]).candidate.prior == RIDGE


def test_a_stated_noise_level_wins_a_tie_even_with_a_less_likely_prior():
    assert winner([trial(RIDGE, 1), trial(MIXTURE, 1.01, 1, stated=True)]).candidate.is_stated


@pytest.mark.parametrize(("shown", "is_kept"), [(1.5, True), (10, False), (0.1, False)])
def test_a_stated_level_that_the_residual_contradicts_loses(shown, is_kept):
    assert winner([trial(TV, 1, stated=True, noise_shown=shown), trial(TV, 1.2)]).candidate.is_stated == is_kept


@pytest.mark.parametrize(("score", "wins"), [(0.5, False), (0.3, True)])
def test_an_unlikely_prior_must_beat_the_odds(score, wins):
    assert (winner([trial(TV, 1), trial(replace(MIXTURE, odds=3), score)]).candidate.prior != TV) == wins


@pytest.mark.parametrize(
    ("rival", "error_var", "dof", "is_barred"),
    [(1.1, 100, 0.5, True), (2, 100, 0.5, False), (1.1, 5, 0.5, False), (1.1, 100, 0.9, False)],
)
def test_noise_that_is_fitted_where_little_is_measured_does_not_win(rival, error_var, dof, is_barred):
    trials = [
        trial(WAVELETS, 1, error_var=error_var, residual_dof=dof),
        trial(TV, rival, error_var=1, residual_dof=0.9),
    ]
    assert (winner(trials).candidate.prior == TV) == is_barred


def test_a_candidate_that_diverged_never_wins():
    assert winner([Trial(Candidate(RIDGE, None), Outcome(iterations=3)), trial(TV, 1e30)]).candidate.prior == TV


def searched(search, score, shown=None):
    """The trials, where `score` is a function of the candidate."""
    outcomes = []
    while (candidate := search.replayed(outcomes)[1]) is not None:
        level = candidate.noise_var or shown or 1.0
        outcomes.append(Outcome(np.full(4, score(candidate)), 1, 0.0, level, shown or level))
    return search.replayed(outcomes)[0]


@pytest.mark.parametrize("best", [1 / 64, 1 / 4, 1, 16])
def test_the_line_search_finds_the_best_level_in_either_direction(best):
    trials = searched(
        Search(Lineup((TV,)), tunes_noise=True), lambda each: 1 + np.log((each.noise_var or 1) / best) ** 2
    )
    assert winner(trials).outcome.noise_var == best and len(trials) <= 5


@pytest.mark.parametrize("gain", [0.9, 1.1])
def test_a_constraint_is_kept_only_if_it_predicts_better(gain):
    trials = searched(Search(Lineup((TV,), (DARK,))), lambda each: gain if each.prior.constraints else 1)
    assert len(trials) == 2 and winner(trials).candidate.prior.name == ("tv+dark" if gain < 1 else "tv")


@pytest.mark.parametrize(("shown", "levels"), [(1.0, [1]), (50.0, [1, None])])
def test_a_level_is_learned_only_if_the_stated_one_is_contradicted(shown, levels):
    trials = searched(Search(Lineup((TV,)), stated=1.0), lambda _: 1, shown)
    assert [each.candidate.noise_var for each in trials] == levels and winner(trials) is trials[-1]


def test_a_floor_that_holds_the_level_up_is_tried_without():
    search = Search(Lineup((TV,)), floor=1.0)
    assert not search.replayed([Outcome(np.ones(4), 1, 0.0, 1.0, 0.1)])[1].is_floored
    assert search.replayed([Outcome(np.ones(4), 1, 0.0, 1.0, 0.9)])[1] is None


@pytest.mark.parametrize(
    ("scores", "cooling", "is_lost"), [((9, 8.9, 8.8), 1, True), ((9, 6, 4), 1, False), ((9, 8.9, 8.8), 0.5, False)]
)
def test_a_run_is_stopped_only_if_it_has_cooled_and_cannot_catch_up(scores, cooling, is_lost):
    assert is_out_of_reach(scores, 1.0, cooling) == is_lost
