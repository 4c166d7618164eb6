"""One run of a Python peer, as its own process: peers.py NAME PROBLEM.npz ESTIMATE.npy [WEIGHT]."""

import sys
from typing import Any

import numpy as np


def sigpy(problem: Any, weight: float | None) -> Any:
    """Its l1-wavelet reconstruction has no default weight, so the default is plain SENSE."""
    from sigpy.mri import app

    if weight is None:
        return app.SenseRecon(problem["y"], problem["maps"], show_pbar=False).run()
    return app.L1WaveletRecon(problem["y"], problem["maps"], weight * abs(problem["y"]).max(), show_pbar=False).run()


def svmbir(problem: Any, sharpness: float | None) -> Any:
    import svmbir

    y = problem["y"]
    options = {"center_offset": problem["centre"] - (y.shape[1] - 1) / 2, "sharpness": sharpness or 0.0}
    return svmbir.recon(y[:, None], problem["angles"], num_threads=1, verbose=0, **options)[0].T


def fanflat(problem: Any) -> Any:
    """ASTRA's CPU projector, for the problem's geometry."""
    import astra

    source, detector, pitch = (float(problem[name]) for name in ("source_distance", "detector_distance", "pitch"))
    side = problem["y"].shape[1]
    half = side / 2 * pitch * source / detector
    rays = astra.create_proj_geom("fanflat", pitch, side, problem["angles"], source, detector - source)
    grid = astra.create_vol_geom(side, side, -half, half, -half, half)
    return astra.OpTomo(astra.create_projector("line_fanflat", rays, grid))


def astra(problem: Any, iterations: float | None) -> Any:
    """SIRT, kept non-negative."""
    return fanflat(problem).reconstruct("SIRT", problem["y"], int(iterations or 100), {"MinConstraint": 0})


def mbirjax(problem: Any, sharpness: float | None) -> Any:
    import mbirjax

    y, (planes, rows, columns) = problem["y"], problem["shape"].tolist()
    source, detector, pitch = (float(problem[name]) for name in ("source_distance", "detector_distance", "pitch"))
    model = mbirjax.ConeBeamModel(y.shape, problem["angles"], detector, source)
    model.set_params(delta_det_channel=pitch, delta_det_row=pitch, verbose=0)
    model.set_params(recon_shape=(rows, columns, planes), delta_voxel=pitch * source / detector)
    model.set_params(sharpness=sharpness or 1.0, positivity_flag=True)
    x = model.recon(y, np.exp(-y), max_iterations=30, stop_threshold_change_pct=0, logfile_path=None, print_logs=False)
    return np.moveaxis(np.asarray(x[0]), -1, 0)


def spgl1(problem: Any, misfit: float | None) -> Any:
    """Basis pursuit by default; else with a misfit of this many times the noise's norm."""
    import spgl1
    from scipy.fft import dct, idct
    from scipy.sparse.linalg import LinearOperator

    y, signs, rows, gains = (problem[name] for name in ("y", "signs", "rows", "gains"))

    def adjoint(values: Any) -> Any:
        return signs * idct(np.bincount(rows, gains * values, signs.size), norm="ortho")

    shape = (rows.size, signs.size)
    operator = LinearOperator(shape, lambda x: gains * dct(signs * x, norm="ortho")[rows], adjoint, dtype=float)
    return spgl1.spgl1(operator, y, sigma=(misfit or 0) * np.sqrt(y.size * problem["noise_var"]), iter_lim=9000)[0]


if __name__ == "__main__":
    name, source, target, *weights = sys.argv[1:]
    peer = {"sigpy": sigpy, "svmbir": svmbir, "astra": astra, "mbirjax": mbirjax, "spgl1": spgl1}[name]
    np.save(target, peer(dict(np.load(source)), float(weights[0]) if weights else None))
