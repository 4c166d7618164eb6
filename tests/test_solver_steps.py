"""One iteration of each solver against dense linear algebra, under a denoiser whose divergence is known."""

import numpy as np
import pytest
from support import noise

import vamp_recon as vr
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.instruments.prepare import Preparer
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.solvers import amp, douglas_rachford, vamp
from vamp_recon.recon.solvers.auto_cg import AutoTunedCg
from vamp_recon.recon.solvers.base import StepContext
from vamp_recon.recon.solvers.warm_cg import WarmCg

EXACTLY = Limits(2000, 1e-13)


def posed(rng, rows=40, columns=60, is_complex=False):
    """The matrix, its model, and a turn whose denoiser scales each value by its own gain."""
    matrix = noise(rng, (rows, columns), is_complex) / np.sqrt(rows)
    problem = vr.Problem(vr.DenseMatrix(matrix), matrix @ noise(rng, columns, is_complex), 0.05)
    model, gains = ModelMaker(vr.Settings())(Preparer(vr.Settings())(problem)), rng.uniform(0.1, 0.6, columns)
    return matrix, model, gains, StepContext(Denoiser("gains", lambda *_: gains.__mul__, 1.0), rng, ())


def block_a(matrix, y, message, variance, noise_var):
    inverse = np.linalg.inv(noise_var * np.eye(len(y)) + variance * matrix @ matrix.conj().T)
    gamma = matrix.shape[1] / np.trace(matrix.conj().T @ inverse @ matrix).real
    return message + gamma * matrix.conj().T @ inverse @ (y - matrix @ message), gamma - variance


def vamp_step(model, block, state, turn):
    return vamp.step(model, block, state, model.y - model.system.forward(state.message), turn)


@pytest.mark.parametrize("is_complex", [False, True])
def test_vamp(rng, is_complex):
    matrix, model, gains, turn = posed(rng, is_complex=is_complex)
    state = vamp.VampState(noise(rng, 60, is_complex), 0.7, model.noise.given)
    after, report = vamp_step(model, WarmCg(model, None, EXACTLY, None, False), state, turn)
    noisy, variance = block_a(matrix, model.y, state.message, 0.7, model.noise.given)
    alpha = gains.mean()
    assert np.allclose(report.noisy, noisy) and report.var_to_denoiser == pytest.approx(variance)
    assert np.allclose(after.message, (gains - alpha) * noisy / (1 - alpha))
    assert after.var_to_linear == pytest.approx(variance * alpha / (1 - alpha))


def test_auto_tuned_cg_run_to_the_end_is_the_exact_block(rng):
    matrix, model, _, turn = posed(rng, 700, 1400)
    state = vamp.VampState(np.zeros(1400), 1.0, model.noise.given, var_to_denoiser=1e-9)
    _, report = vamp_step(model, AutoTunedCg(model, 0.5), state, turn)
    noisy, variance = block_a(matrix, model.y, state.message, report.assumed_variance, model.noise.given)
    assert np.linalg.norm(report.noisy - noisy) < 0.25 * np.linalg.norm(noisy)
    assert report.var_to_denoiser == pytest.approx(variance, rel=0.15)


def test_amp(rng):
    matrix, model, gains, turn = posed(rng)
    x, z, energy = noise(rng, 60), noise(rng, 40), model.system.trace / 60
    after, report = amp.Amp(model).step(amp.AmpState(x, z), turn)
    estimate = gains * (x + matrix.T @ z / energy)
    assert energy == pytest.approx(np.sum(matrix**2) / 60, rel=0.1) and np.allclose(after.estimate, estimate)
    assert np.allclose(after.residual, model.y - matrix @ estimate + 60 / 40 * gains.mean() * z)
    assert report.var_to_denoiser == pytest.approx(np.mean(z**2) / energy)


def test_douglas_rachford(rng):
    matrix, model, gains, _ = posed(rng, is_complex=True)
    x, u = noise(rng, (2, 60), True)
    stepped = douglas_rachford.step(
        model.system, model.y, douglas_rachford.Split(x, u), 0.3, 1.4, gains.__mul__, EXACTLY
    )
    s = np.linalg.solve(matrix.conj().T @ matrix + 0.3 * np.eye(60), matrix.conj().T @ model.y + 0.3 * (x - u))
    r = 1.4 * s - 0.4 * x + u
    assert np.allclose(stepped.split.estimate, gains * r) and np.allclose(stepped.split.dual, r - gains * r)


def test_vamp_and_douglas_rachford_share_a_fixed_point(rng):
    matrix, model, gains, turn = posed(rng)
    state, block = vamp.start(model), WarmCg(model, None, EXACTLY, None, False)
    for _ in range(100):
        state, _ = vamp_step(model, block, state, turn)
    split, shift = douglas_rachford.Split(np.zeros(60), np.zeros(60)), state.noise_var / state.var_to_denoiser
    for _ in range(300):
        split = douglas_rachford.step(model.system, model.y, split, shift, 1.5, gains.__mul__, EXACTLY).split
    x = state.estimate
    assert np.allclose(split.estimate, x) and np.allclose(x, gains * (x + matrix.T @ (model.y - matrix @ x) / shift))
