"""CT's nuisance parameters are found, to their true values, and cost a faulty scan little."""

from dataclasses import replace

import numpy as np
import pytest
from phantoms import ball_integrals, disc_image, disc_sinogram, random_discs
from support import cli, nmse_db, noise, read, save

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
SIDE, HALF, FULL = 72, np.arange(90) * np.pi / 90, np.arange(121) * 2 * np.pi / 121
FAN = {"source": 200, "detector": 400, "pitch": 2}


def scanner(beam):
    return vr.Radon(HALF, SIDE) if beam == "parallel" else vr.Fan(FULL, SIDE, 200, 400, 2)


def sinogram(discs, beam, shifts=0.0):
    angles, geometry = (HALF, {}) if beam == "parallel" else (FULL, FAN)
    centres = (SIDE - 1) / 2 + np.broadcast_to(shifts, angles.shape)
    return np.vstack([disc_sinogram(discs, angles[[at]], SIDE, centres[at], **geometry) for at in range(len(angles))])


def solved(rng, operator, y, **settings):
    return vr.reconstruct(
        vr.Problem(operator, y + 0.005 * noise(rng, y.shape), nonnegative=True), vr.Settings(**settings)
    )


def wander(rng, angles, size):
    """Without what a displaced sample or axis would give."""
    shifts, orbit = size * noise(rng, len(angles)), np.c_[angles**0, np.cos(angles), np.sin(angles)]
    return shifts - orbit @ np.linalg.lstsq(orbit, shifts, rcond=None)[0]


@pytest.fixture
def discs(rng):
    return random_discs(rng, 28) * [1, 1, 1, 1.5]


@pytest.mark.parametrize("beam", ["parallel", "fan"])
def test_a_clean_scan_has_nothing_fitted_that_matters(rng, discs, beam):
    y = sinogram(discs, beam) + 0.005 * noise(rng, scanner(beam).measurement_shape)
    default, plain = (
        vr.reconstruct(vr.Problem(scanner(beam), y), vr.Settings(corrections=(each,)))
        for each in ("auto", "truncation")
    )
    assert nmse_db(default.x, x := disc_image(discs, SIDE)) < nmse_db(plain.x, x) + 0.5
    assert default.status == "converged" and default.misfit < 1.5


@pytest.mark.parametrize("beam", ["parallel", "fan"])
def test_each_view_s_shift(rng, discs, beam):
    shifts = wander(rng, scanner(beam).angles, 1.0)
    result = solved(rng, scanner(beam), sinogram(discs, beam, shifts))
    found = result.fitted["view_shifts"][:, 0] + result.fitted.get("axis_shift", 0)
    assert np.std(found - shifts) < 0.1 and nmse_db(result.x, disc_image(discs, SIDE)) < -24
    assert any(note.endswith("(shifts)") for note in result.notes)


@pytest.mark.parametrize("beam", ["parallel", "fan"])
def test_the_axis(rng, discs, beam):
    fitted = solved(rng, scanner(beam), sinogram(discs, beam, -1.7)).fitted
    assert fitted["axis_shift"] + np.mean(fitted.get("view_shifts", np.zeros((1, 2)))[:, 0]) == pytest.approx(
        -1.7, abs=0.15
    )


def test_hardening(rng, discs):
    discs[1:4, 3] *= 4
    clean = sinogram(discs, "parallel")
    result = solved(rng, scanner("parallel"), (np.sqrt(1 + 4 * 0.3 * clean) - 1) / (2 * 0.3))
    linear, square = result.fitted["hardening"]
    assert square / linear == pytest.approx(0.3, abs=0.12)


def test_column_offsets(rng, discs):
    offsets = 0.03 * noise(rng, SIDE)
    result, plain = (
        solved(rng, scanner("parallel"), sinogram(discs, "parallel") + offsets, corrections=(each,))
        for each in ("auto", "none")
    )
    assert np.corrcoef(np.diff([result.fitted["column_offsets"], offsets]))[0, 1] > 0.85 and not plain.fitted
    assert nmse_db(result.x, x := disc_image(discs, SIDE)) < nmse_db(plain.x, x) - 4


def test_each_view_s_gain(rng, discs):
    gains = 1 + 0.05 * noise(rng, len(HALF))
    result = solved(rng, scanner("parallel"), sinogram(discs, "parallel") * gains[:, None], corrections=("beam",))
    assert np.corrcoef(result.fitted["view_gains"], gains)[0, 1] > 0.9


def test_one_material_fills_a_wedge_and_several_are_left_alone(rng):
    angles, places = HALF[:45], 14 * np.exp(2j * np.pi * (np.arange(5) + rng.random(5) / 2) / 5)
    for values, is_solid in ((np.full(5, -0.03), True), ([-0.015, 0.03, -0.015, 0.03, 0.015], False)):
        discs = np.vstack([[1, 2, 28, 0.03], np.c_[places.real, places.imag, np.full(5, 4), values]])
        result = solved(rng, vr.Radon(angles, SIDE), disc_sinogram(discs, angles, SIDE))
        assert ("material" in result.fitted) == is_solid
        if is_solid:
            assert result.fitted["material"] == pytest.approx(0.03, rel=0.05)
        assert result.estimated_nmse_db > nmse_db(result.x, disc_image(discs, SIDE)) - 7


def balls(rng):
    return np.c_[rng.uniform(-8, 8, (12, 3)), rng.uniform(2, 5, 12), rng.uniform(0.02, 0.06, 12)]


def cone_views(some, angles, across=0.0, along=0.0, lean=0.0):
    """(views, 36, 36), on a detector that is moved for each view, and turned."""
    views = []
    for angle, right, up in np.broadcast(angles, across, along):
        rows, columns = np.indices((36, 36)) - np.array([17.5 + up, 17.5 + right])[:, None, None]
        places = 2 * (columns + 1j * rows) * np.exp(1j * np.deg2rad(lean))
        views.append(
            [ball_integrals(some, np.array([angle]), row.real, row.imag, 150, 300)[0].diagonal() for row in places]
        )
    return np.array(views)


def test_a_cone_s_lean(rng):
    result = solved(rng, vr.Cone(FULL[::2], (36, 36), 150, 300, 2), cone_views(balls(rng), FULL[::2], lean=3))
    assert result.fitted["axis_lean"] == pytest.approx(3, abs=0.5)


def test_slabs_share_their_shifts_whatever_runs_them(rng):
    angles = FULL[::2]
    shifts = np.c_[wander(rng, angles, 0.7), 0.7 * noise(rng, len(angles))]
    y = cone_views(balls(rng), angles, *shifts.T)
    lengths = {"source_distance": 150, "detector_distance": 300, "pitch": 2}
    save(
        "a.h5",
        {
            "y": y + 0.003 * noise(rng, y.shape),
            "operator": {"kind": "cone", "angles": angles, "angle_unit": "radians", **lengths},
        },
    )
    cli("run", "a.h5", "-o", "whole.h5", "--slab", 18, "--threads", 1)
    for shard in (0, 1):
        cli("run", "a.h5", "-o", f"part{shard}.h5", "--slab", 18, "--shard", f"{shard}/2", "--threads", 2)
    cli("merge", "part0.h5", "part1.h5", "-o", "merged.h5")
    first, second = found = read("whole.h5", "fitted/view_shifts")
    assert np.array_equal(first, second) and np.std(first - shifts, axis=0).max() < 0.2
    assert np.array_equal(read("merged.h5", "fitted/view_shifts"), found)
    assert np.array_equal(read("merged.h5"), read("whole.h5"))


def test_a_run_that_is_resumed_anywhere_gives_the_same_bits(rng, discs):
    y = sinogram(discs, "parallel", wander(rng, HALF, 1.0))
    problem, states = vr.Problem(scanner("parallel"), y + 0.005 * noise(rng, y.shape)), []
    whole = vr.Reconstructor()(problem, on_iteration=states.append)
    turn = next(at for at, state in enumerate(states) if state.fitted)
    for state in (states[0], states[turn - 2], states[turn - 1], states[turn], states[turn + 3]):
        assert np.array_equal(vr.Reconstructor()(problem, resume=state).x, whole.x)


def test_held_out_views_take_no_part_in_the_fit(rng, discs):
    y = sinogram(discs, "parallel") + 0.03 * noise(rng, SIDE)
    settings, problem = (
        vr.Settings(holdout=0.1, corrections=("rings",)),
        vr.Problem(scanner("parallel"), y + 0.005 * noise(rng, y.shape)),
    )
    held = np.random.default_rng([0, 3]).permutation(len(HALF)) < 9
    first, second = (
        vr.reconstruct(replace(problem, y=problem.y - size * held[:, None]), settings) for size in (0, 0.02)
    )
    assert np.allclose(first.fitted["column_offsets"], second.fitted["column_offsets"], atol=2e-3)
    assert second.log["holdout_error"][-1] > 1.2 * first.log["holdout_error"][-1]


def test_plot_shows_the_fit(rng, discs):
    pytest.importorskip("matplotlib")
    y = (
        sinogram(discs, "parallel", wander(rng, HALF, 1.0))
        + 0.03 * noise(rng, SIDE)
        + 0.005 * noise(rng, (len(HALF), SIDE))
    )
    save("a.h5", {"y": y, "operator": {"kind": "radon", "angles": HALF, "angle_unit": "radians"}})
    cli("run", "a.h5", "-o", "b.h5")
    cli("plot", "b.h5", "-o", "page.png")
    with vr.ProblemFile("a.h5") as file, vr.ResultFile("b.h5") as out:
        result, problem = out.result(), file.problem()
    assert vr.api.residual(problem, result.x, result.fitted).std() < 0.3 * vr.api.residual(problem, result.x).std()


@pytest.mark.parametrize("views", [12, 20])
def test_a_round_sample_in_few_views_gets_no_column_offsets(rng, views):
    angles, tubes = (
        np.arange(views) * np.pi / views,
        np.array([[0.5, 0, 30, 0.02], [0.5, 0, 20, -0.01], [0.5, 0, 9, 0.02]]),
    )
    assert "column_offsets" not in solved(rng, vr.Radon(angles, SIDE), disc_sinogram(tubes, angles, SIDE)).fitted
