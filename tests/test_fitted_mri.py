"""MRI's nuisance parameters: gradient delays, coil maps, and spikes that only the fit shows."""

import numpy as np
import pytest
from phantoms import blobs, coil_maps, kspace_of, lines
from support import cli, nmse_db, noise, read, save, solved_file

pytestmark = pytest.mark.usefixtures("folder")
SIDE = 48
MAPS = coil_maps((SIDE, SIDE), 6)


def spokes(times):
    turns = np.arange(60)[:, None] * np.pi * (5**0.5 - 1) / 2
    return (times - SIDE + 0.5) / 2 * np.exp(1j * turns)


def spiral(times, step=1):
    progress = times.clip(0) / 299
    radii = (1.1 * progress**2 / (progress + 0.1)) ** 0.7 * SIDE / 2
    return radii * np.exp(2j * np.pi * (radii + np.arange(0, 12, step)[:, None]) / 12)


def scanned(rng, x, trajectory, samples, delays=(0, 0), maps=None, **settings):
    """By the plain sum, with no maps in the file unless given."""
    times, grid = np.arange(samples), np.arange(SIDE) - SIDE // 2
    down, across = (
        np.exp(-2j * np.pi * np.outer(k, grid) / SIDE)
        for k in (trajectory(times + delays[0]).imag, trajectory(times + delays[1]).real)
    )
    y = ((down @ (MAPS * x)) * across).sum(-1).reshape(len(MAPS), -1, samples) / SIDE
    coords = np.stack([trajectory(times).imag, trajectory(times).real], -1)
    operator = {"kind": "nufft", "coords": coords, "shape": x.shape, "maps": maps}
    return solved_file(
        save("a.h5", {"y": (y + 0.004 * noise(rng, y.shape, True)).astype("c8"), "operator": operator}), **settings
    )


@pytest.mark.parametrize(
    ("trajectory", "samples", "delays", "maps"),
    [(spokes, 2 * SIDE, (1.2, -0.5), None), (spokes, 2 * SIDE, (-3.5, -3), MAPS), (spiral, 300, (0.8, 1.5), None)],
)
def test_gradient_delays(rng, trajectory, samples, delays, maps):
    x = blobs(rng, SIDE, SIDE)
    result = scanned(rng, x, trajectory, samples, delays, maps)
    assert result.fitted["gradient_delays"] == pytest.approx([*delays, 0], abs=0.05)
    assert nmse_db(abs(result.x), x) < -22


@pytest.mark.parametrize(("trajectory", "samples"), [(spokes, 2 * SIDE), (spiral, 300)])
def test_a_clean_scan_has_no_delays(rng, trajectory, samples):
    result = scanned(rng, blobs(rng, SIDE, SIDE), trajectory, samples)
    assert "gradient_delays" not in result.fitted and result.status == "converged"


def test_a_series_whose_time_average_cancels_gets_its_maps(rng):
    x = blobs(rng, SIDE, SIDE)
    frames = x * (1 - 2 * np.exp(-np.linspace(0.1, 2.2, 8)[:, None, None] / (0.7 + x)))
    mask = np.arange(SIDE) % 2 == np.arange(8)[:, None] % 2
    y = kspace_of(frames[:, None] * MAPS)
    y = (y + 0.003 * noise(rng, y.shape, True)) * mask[:, None, :, None]
    result = solved_file(save("a.h5", {"y": y.astype("c8"), "operator": {"kind": "mri", "axes": "t,y,x"}}))
    assert nmse_db(abs(result.x), abs(frames)) < -22


def test_a_series_with_gaps_in_its_centre_gets_its_maps(rng):
    x = np.array([np.roll(blobs(np.random.default_rng(1), SIDE, SIDE), shift // 2, 1) for shift in range(6)])
    mask = rng.random((6, SIDE)) < 0.4
    mask[:, 23:26], mask[:, [22, 26]] = True, False
    y = kspace_of(x[:, None] * MAPS)
    y = (y + 0.003 * noise(rng, y.shape, True)) * mask[:, None, :, None]
    result = solved_file(save("a.h5", {"y": y.astype("c8"), "operator": {"kind": "mri", "axes": "t,y,x"}}))
    assert nmse_db(abs(result.x), x) < -18


@pytest.mark.parametrize("maps", [None, MAPS])
def test_a_lone_spike_beside_the_centre(rng, maps):
    x = blobs(rng, SIDE, SIDE)
    y = kspace_of(x * MAPS)
    y = (y + 0.004 * noise(rng, y.shape, True)) * lines(SIDE, 2, 16)[:, None]
    y[:, 23, 26] += 0.7 * abs(y).max()
    result = solved_file(save("a.h5", {"y": y.astype("c8"), "operator": {"kind": "mri", "maps": maps}}))
    assert [23, 26] in result.fitted["outliers"].tolist() and nmse_db(abs(result.x), x) < -27


def test_a_batch_with_outliers_in_one_item_is_read_back_and_plotted(rng):
    pytest.importorskip("matplotlib")
    y = kspace_of(blobs(rng, SIDE, SIDE) * MAPS)
    y = (y + 0.004 * noise(rng, (2, *y.shape), True)) * lines(SIDE, 2, 16)[:, None]
    y[1, :, 23, 26] += 0.7 * abs(y).max()
    save("a.h5", {"y": y.astype("c8"), "operator": {"kind": "mri", "maps": MAPS}})
    cli("run", "a.h5", "-o", "b.h5")
    cli("plot", "b.h5", "--item", 1, "-o", "page.png")
    assert np.array_equal(read("b.h5", "fitted/outliers"), [[[np.nan] * 2], [[23, 26]]], equal_nan=True)
