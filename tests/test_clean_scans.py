"""Corrections and guesses leave clean scans of many kinds alone, and still find what they are for."""

from dataclasses import replace

import numpy as np
import pytest
from phantoms import blobs, coil_maps, lines
from scipy import ndimage
from support import centred, imported, instrument, measured, nmse_db, noise, picture, read

import vamp_recon as vr
from vamp_recon.instruments.prepare import Preparer

pytestmark = pytest.mark.usefixtures("folder")
DOWN, ACROSS = np.indices((64, 64)) - 32
RADII = np.hypot(DOWN, ACROSS)
IMAGES = {
    "a photograph": lambda _: picture(64, 64),
    "a full field": lambda _: 1.0 * (RADII < 31),
    "a bright pixel": lambda rng: 0.02 * blobs(rng, 64, 64) + (np.hypot(DOWN + 9, ACROSS - 5) == 0),
    "grain": lambda rng: (RADII < 29) * rng.random((64, 64)),
    "tags": lambda _: (RADII < 30) * (1 + 0.9 * np.cos(0.9 * ACROSS)) * (1 + 0.9 * np.cos(0.7 * DOWN)),
    "a second echo": lambda _: (RADII < 31) * (1 + 0.4 * np.exp(2j * np.pi * (11 * DOWN + 3 * ACROSS) / 64)),
}


def scanner(rng, sampling, maps):
    if sampling == "radial":
        turns, radii = np.arange(32)[:, None] * 1.9416, np.arange(-64, 64) / 2
        return vr.Nufft(np.stack([np.sin(turns) * radii, np.cos(turns) * radii], -1), (64, 64), maps)
    centre = (abs(DOWN) < 8) & (abs(ACROSS) < 8)
    masks = {
        "full": RADII >= 0,
        "lines": np.tile(lines(64, 3, 16)[:, None], 64),
        "points": centre | (rng.random((64, 64)) < 0.35),
    }
    return vr.Mri(masks[sampling], maps)


def prepared(problem):
    return Preparer(vr.Settings())(problem)


@pytest.mark.parametrize("sampling", ["full", "lines", "points", "radial"])
@pytest.mark.parametrize("name", IMAGES)
def test_clean_kspace_has_no_spikes_and_equal_coils_are_not_whitened(rng, name, sampling):
    for coils, echo in (1, (0, 0)), (1, (2, 6)), (4, (0, 0)), (8, (-4.3, 5.6)):
        operator = scanner(rng, sampling, coil_maps((64, 64), coils) if coils > 1 else None)
        x = IMAGES[name](rng) * np.exp(2j * np.pi * (echo[0] * DOWN + echo[1] * ACROSS) / 64)
        notes = prepared(replace(measured(rng, operator, x, 40), noise_var=None)).notes
        # Random points can miss both the skirts and the mirror image of a wave's peak, which is then just a spike.
        is_in_doubt = sampling == "points" and name in ("a full field", "tags", "a second echo")
        assert not [each for each in notes if not (is_in_doubt and each.endswith("(outliers)"))]


@pytest.mark.parametrize("sampling", ["full", "lines", "points", "radial"])
@pytest.mark.parametrize("name", ["a photograph", "a full field", "tags"])
def test_coils_that_were_compressed_are_not_whitened(rng, name, sampling):
    operator = scanner(rng, sampling, coil_maps((64, 64), 8))
    y = operator.layout.pack(measured(rng, operator, IMAGES[name](rng) + 0j, 40).y)
    mixing = np.linalg.eigh(y @ y.conj().T)[1][:, 2:].conj().T
    compressed = operator.combined(mixing)
    assert not prepared(vr.Problem(compressed, compressed.unpack(mixing @ y))).notes


@pytest.mark.parametrize("sampling", ["lines", "points", "radial"])
def test_a_noisy_coil_does_not_pass_for_detail_beside_it(rng, sampling):
    operator, x = scanner(rng, sampling, coil_maps((64, 64), 4)), picture(64, 64) + 0j
    clean = operator.forward(x)
    y = clean + np.array([[0.03], [0.03], [0.3], [0.03]]) * noise(rng, clean.shape, True)
    problem = vr.Problem(operator, operator.unpack(y))
    as_if_even = vr.reconstruct(problem, vr.Settings(corrections=("none",)))
    assert nmse_db(vr.reconstruct(problem).x, x) < nmse_db(as_if_even.x, x) - 3


@pytest.mark.parametrize("sampling", ["full", "lines", "radial"])
def test_spikes_are_still_found_about_an_echo_that_is_off_centre(rng, sampling):
    operator = scanner(rng, sampling, coil_maps((64, 64)))
    y = operator.layout.pack(measured(rng, operator, blobs(rng, 64, 64) * np.exp(0.6j * ACROSS), 40).y)
    spikes = np.flatnonzero(operator.frequency > 0.3)[[50, 400, 700]]
    y[:, spikes] += 2
    assert np.array_equal(np.flatnonzero(~prepared(vr.Problem(operator, operator.unpack(y))).usable), spikes)


@pytest.mark.parametrize("place", [(0, 5), (1, 6), (62, 48), (7, 31)])
def test_a_spike_is_found_at_the_edge_and_beside_an_axis(rng, place):
    y = measured(rng, operator := scanner(rng, "full", None), picture(64, 64) + 0j, 35).y
    y[place] += 8
    y[57, 48] += 8
    assert np.array_equal(
        np.flatnonzero(~prepared(vr.Problem(operator, y)).usable),
        np.sort(np.ravel_multi_index(np.transpose([place, (57, 48)]), y.shape)),
    )


def test_a_real_echo_that_peaks_off_centre_is_kept(data):
    kspace = np.load(data / "rat_echoes.npz")["kspace"][0]
    result = vr.reconstruct(vr.Problem(vr.Mri(np.tile(lines(256, 3, 24)[:, None], 256)), kspace))
    assert not result.notes and nmse_db(result.x, centred(np.fft.ifft2, kspace)) < -15


@pytest.mark.parametrize("offset", [0, 0.7, 1.5, 3])
@pytest.mark.parametrize("turn", [np.pi, 2 * np.pi])
def test_growth_rings_near_the_axis_are_no_stripes(rng, offset, turn):
    down, across = (np.indices((192, 192)) - 95.5) / 2
    radii, angles = np.hypot(down - offset, across), np.arange(75) * turn / 75
    y = vr.Radon(angles, 192).forward((radii < 40) * (1 + 0.5 * np.cos(0.7 * radii)) / 100).reshape(75, 96, 2).mean(2)
    problem = vr.Problem(vr.Radon(angles, 96), y + 0.01 * noise(rng, y.shape))
    default, plain = (vr.reconstruct(problem, vr.Settings(corrections=(each,))).x for each in ("auto", "truncation"))
    x = ((radii < 40) * (1 + 0.5 * np.cos(0.7 * radii)) / 50).reshape(96, 2, 96, 2).mean((1, 3))
    assert nmse_db(default, x) < nmse_db(plain, x) + 0.5
    assert "column_offsets" in vr.reconstruct(replace(problem, y=problem.y + 0.03 * noise(rng, 96))).fitted


UP, BACK, SIDE = np.indices((40, 40, 40)) - 19.5
VOLUMES = {
    "a cylinder": np.hypot(BACK, SIDE) < 14,
    "a slanted rod": np.hypot(BACK, SIDE - 0.35 * UP) < 5,
    "a lying rod": (np.hypot(BACK, UP) < 4) & (abs(SIDE) < 17),
    "a helix": np.hypot(BACK - 9 * np.sin(UP / 4), SIDE - 9 * np.cos(UP / 4)) < 4,
    "a plate": (np.hypot(BACK, SIDE) < 17) & (abs(UP - 0.2 * SIDE) < 3),
}


@pytest.mark.parametrize("scan", ["half", "full", "tilt", "cone", "reversed"])
@pytest.mark.parametrize("name", VOLUMES)
def test_the_sample_s_own_shape_is_not_taken_for_the_scanner_s(rng, name, scan):
    x, options = ndimage.gaussian_filter(1.0 * VOLUMES[name], 0.6), {"axes": ("view", "row", "column")}
    degrees = {"half": np.arange(0, 180, 3), "tilt": np.arange(-60, 61, 2)}.get(scan, np.arange(0, 360, 5))
    if scan in ("cone", "reversed"):
        y = vr.Cone(
            np.deg2rad(degrees) * (1 if scan == "cone" else -1), (48, 48), 120, 240, 2, 24.6, shape=x.shape
        ).forward(x)
        options |= {"source_distance": 120, "detector_distance": 240, "pitch": 2}
    else:
        y = vr.Radon(np.deg2rad(degrees), 48, 24.6, x.shape, 40).forward(x).swapaxes(0, 1)
    np.save("s.npy", rng.poisson(5000 * np.exp(-1.5 * y / y.max())))
    np.savetxt("s.tlt", degrees)
    said = imported("s.npy", angles="s.tlt", **options)
    assert "as transmission" in said and "leans" not in said and "blank" not in said
    assert ("reversed" in said) == (scan == "reversed") or name == "a cylinder"  # which is its own mirror image
    assert read("a.h5", "operator/centre") == pytest.approx(24.6, abs=0.3)


@pytest.mark.parametrize("factor", [1e-4, 1e-2, 1e2])
@pytest.mark.parametrize(
    ("kind", "sampling", "design"),
    [("convolution", 1, {}), ("convolution", 1, {"boundary": "valid"}), ("radon", 0.3, {})],
)
def test_a_noise_var_that_y_refutes_gives_way(rng, kind, sampling, design, factor):
    problem = measured(rng, instrument(rng, kind, (64, 64), sampling, **design), x := blobs(rng, 64, 64), 25)
    unstated, misstated = (
        vr.reconstruct(replace(problem, noise_var=each)) for each in (None, factor * problem.noise_var)
    )
    assert nmse_db(misstated.x, x) < nmse_db(unstated.x, x) + 1


@pytest.mark.parametrize("place", [(31, 33), (32, 34), (33, 32)])
def test_a_spike_beside_the_echo_is_found_among_others(rng, place):
    x = 1.0 * (np.hypot(DOWN - DOWN.mean(), ACROSS - ACROSS.mean()) < 24)
    y = measured(rng, operator := scanner(rng, "full", None), x + 0j, 45).y
    y[tuple(np.transpose([place, (57, 48), (5, 20), (12, 60)]))] += 3
    assert nmse_db(vr.reconstruct(vr.Problem(operator, y)).x, x) < -35


def test_the_mean_of_a_field_of_points_is_no_spike(rng):
    for _ in range(6):
        x = (rng.random((64, 64)) < 0.03) * rng.uniform(0.5, 1.5, (64, 64))
        assert not prepared(measured(rng, scanner(rng, "points", None), x + 0j, 40)).notes
