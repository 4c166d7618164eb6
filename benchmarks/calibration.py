"""How near the estimated NMSE and the error map come to the true error."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage, stats

import vamp_recon as vr
from benchmarks.harness import Bench, data_folder
from benchmarks.speed import IMAGES
from vamp_recon.arrays import Array, decibels, gaussian, power
from vamp_recon.containers.images import read_image, resized
from vamp_recon.instruments.simulation import Design, simulation_of


def _solved(rng: np.random.Generator, kind: str, x: Array) -> vr.Result:
    operator = simulation_of(kind)[1].build(Design(x.shape, 0.3 + 0.2 * (x.ndim == 1), coils=4), rng)[1]
    y = operator.forward(x.astype(complex if operator.is_complex else float))
    y = y + gaussian(rng, y.shape, y.dtype) * y.std() * 10 ** -rng.uniform(1, 2.25)
    return vr.reconstruct(vr.Problem(operator, operator.unpack(y)), vr.Settings(error_map=x.ndim > 1), threads=1)


def _curves(rng: np.random.Generator) -> Iterator[Array]:
    for _ in range(4):
        yield rng.standard_normal(400) * (rng.random(400) < 0.05)
        yield np.repeat(rng.standard_normal(10), 40)
        yield ndimage.gaussian_filter(rng.standard_normal(400), 12)


def calibration(bench: Bench) -> None:
    rng, ranks = np.random.default_rng(11), []
    images = [resized(read_image(data_folder() / "images" / f"{name}.png"), (128, 128)) for name in IMAGES]
    groups = {
        "images": product(("transform", "mri", "nufft", "radon", "fan", "convolution", "mask"), images),
        "1-D signals": product(("matrix", "transform", "convolution", "mask"), _curves(rng)),
    }
    for title, problems in groups.items():
        misses = []
        for kind, x in problems:
            result = _solved(rng, kind, x)
            misses.append(abs(result.estimated_nmse_db - decibels(power(result.x - x) / power(x))))
            if result.x_error is not None:
                maps = (ndimage.gaussian_filter(abs(each) ** 2, 2).ravel() for each in (result.x - x, result.x_error))
                ranks.append(stats.spearmanr(*maps)[0])
        bench.ratio(f"{len(misses)} {title}: the figure's median miss, dB", float(np.median(misses)))
        bench.ratio("its worst miss, dB", max(misses))
        bench.ratio("the share within 4 dB", float(np.mean(np.less(misses, 4))))
    bench.ratio("the map against the true error, both smoothed: median rank correlation", float(np.median(ranks)))
