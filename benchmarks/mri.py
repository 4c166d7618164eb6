"""Real MRI scans, beside BART and SigPy."""

import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage

import vamp_recon as vr
from benchmarks.contest import Contest, python_peer
from benchmarks.harness import Bench, Cost, Missing, data_folder, measure
from vamp_recon.arrays import Array, decibels, gaussian, power
from vamp_recon.containers import cfl
from vamp_recon.instruments.mri.coils import simulated_maps
from vamp_recon.instruments.simulation import Design


def _pose(bench: Bench, y: Array, maps: Array | None, **operator: object) -> None:
    """Write the problem for each tool. y and the maps have their coils first."""
    fields = {"y": y if len(y) > 1 else y[0], "operator": {"kind": "mri", "maps": maps, **operator}}
    vr.write_problem(bench.folder / "problem.h5", fields, force=True)
    arrays = {"y": y, "maps": np.ones_like(y) if maps is None else maps}
    np.savez(bench.folder / "peer.npz", y=y, maps=arrays["maps"])
    for name, values in arrays.items():
        values = np.moveaxis(values.reshape(*values.shape[:3], -1), 0, -1).astype(cfl.DTYPE)
        (bench.folder / f"{name}.hdr").write_text(cfl.header(values.shape))
        (bench.folder / f"{name}.cfl").write_bytes(values.tobytes("F"))


def _bart(bench: Bench, words: str, *names: str) -> Cost:
    if shutil.which("bart") is None:
        raise Missing("bart")
    return measure(["bart", *words.split(), *(bench.folder / name for name in names)])


def _pics(bench: Bench, options: str, sets: int, regulariser: object) -> tuple[Array, Cost]:
    """With `sets` of maps from `ecalib`, whose time counts too; or with those that were posed."""
    before = _bart(bench, f"ecalib -m{sets}", "y", "maps") if sets else Cost(0, 0)
    cost = _bart(bench, "pics -S " + ("" if regulariser is None else options.format(regulariser)), "y", "maps", "x")
    x = cfl.read_cfl(bench.folder / "x.cfl").read().squeeze()
    total = Cost(before.seconds + cost.seconds, max(before.peak_bytes, cost.peak_bytes))
    return np.linalg.norm(x, axis=-1) if sets > 1 else x, total


def _psnr(reference: Array, body: Array, x: Array) -> float:
    """Of magnitudes within the body, at the best scale."""
    ours, true = abs(x)[body].astype(float), reference[body]
    return decibels(float(true.max()) ** 2 / power(ours * (ours @ true) / (ours @ ours) - true))


def brain(bench: Bench) -> None:
    scan = np.load(data_folder() / "brain.npz")
    kspace, maps, mask = scan["kspace"], scan["maps"], scan["mask_poisson"]
    whole = vr.Mri(np.ones(mask.shape, bool), maps)
    score = partial(_psnr, abs(whole.adjoint(whole.layout.pack(kspace))), maps.any(axis=0))
    _pose(bench, kspace * mask, maps, mask=mask)
    contest = Contest(bench, "brain, 8 coils, random points, R = 4: PSNR, dB", score)
    ours = contest.ours(bench.folder / "problem.h5")
    costs = contest.peer("BART", partial(_pics, bench, "-e -l1 -r {} -i 100", 0), (0.00056, 0.001, 0.0018, 0.0032))
    contest.peer("SigPy", partial(python_peer, bench, "sigpy"), (3e-6, 1e-5, 3e-5), has_default=False)
    if costs:
        bench.ratio("the brain / `bart pics -S -e -l1 -r 0.0032 -i 100`", ours.seconds / costs[0.0032].seconds)
        bench.ratio(
            "the same through the Python API", bench.warm_call(bench.folder / "problem.h5") / costs[0.0032].seconds
        )


def line_masks() -> Iterator[tuple[str, str, Array]]:
    rng = np.random.default_rng(7)

    def regular(count: int, step: int, share: float = 1) -> Array:
        k = np.arange(count) - count // 2
        return ((k % step == 0) | (abs(k + 0.5) < 12)) & (k < (share - 0.5) * count)

    def random(count: int, acceleration: int) -> Array:
        order = rng.random(count) * (abs(np.arange(count) - count // 2) > 0.04 * count)
        return np.asarray(order <= np.quantile(order, 1 / acceleration))

    yield "t2", "random lines, R = 2", random(340, 2)
    yield "t2", "random lines, R = 3", random(340, 3)
    yield "t2", "5/8 partial Fourier", regular(340, 1, 5 / 8)
    yield "mprage", "R = 2", regular(256, 2)
    yield "mprage", "R = 4", regular(256, 4)
    yield "mprage", "random lines, R = 4", random(256, 4)
    yield "mprage", "random points, R = 7", np.load(data_folder() / "mri_scans.npz")["mprage_random7"]
    yield "mprage", "R = 2, 5/8 partial Fourier", regular(256, 2, 5 / 8)
    yield "folded", "R = 2", regular(168, 2)


def mri_scans(bench: Bench) -> None:
    """Each tool gets k-space and nothing else."""
    scans, ratios = np.load(data_folder() / "mri_scans.npz"), []
    regularisers = [f"{kind}:3:0:{weight}" for kind in "WT" for weight in (0.0003, 0.001, 0.003, 0.01, 0.03)]
    for name, title, mask in line_masks():
        kspace = scans[name]
        reference = np.linalg.norm(np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (1, 2))), (1, 2)), axis=0)
        body = ndimage.binary_fill_holes(ndimage.gaussian_filter(reference, 2) > 0.08 * np.quantile(reference, 0.99))
        _pose(bench, (kspace * mask).astype(np.complex64), None)
        contest = Contest(bench, f"{name}, {len(kspace)} coil(s), {title}: PSNR, dB", partial(_psnr, reference, body))
        ours, sets = contest.ours(bench.folder / "problem.h5"), (len(kspace) > 1) + (name == "folded")
        if costs := contest.peer("BART", partial(_pics, bench, "-e -i 60 -R {}", sets), regularisers, False):
            ratios.append(ours.seconds / costs["best"].seconds)
        if costs and len(kspace) == 1 and "partial" in title:
            cost = _bart(bench, "homodyne 1 0.625", "y", "x")
            contest.enter("BART, homodyne", cfl.read_cfl(bench.folder / "x.cfl").read().squeeze(), cost)
    if ratios:
        bench.ratio("those nine scans / tuned `bart ecalib` and `pics`: the median", float(np.median(ratios)))
        bench.ratio("the same: the worst", max(ratios))


def mri_volume(bench: Bench) -> None:
    x, rng = np.load(data_folder() / "volumes.npz")["head"] / 255, np.random.default_rng(7)
    radius = np.hypot(*np.meshgrid(*(np.arange(n) / n - 0.5 for n in x.shape[:2]), indexing="ij"))
    order = rng.random(radius.shape) * radius**1.5 * (radius > 0.09)
    mask = np.broadcast_to((order <= np.quantile(order, 0.2))[..., None], x.shape).copy()
    operator = vr.Mri(mask, maps := simulated_maps(Design(x.shape, 0.2, coils=6)))
    samples = operator.forward(x.astype(np.complex64))
    _pose(bench, operator.unpack(samples + 0.02 * gaussian(rng, samples.shape, samples.dtype)), maps, axes="z,y,x")
    contest = Contest(bench, "head in 3-D, 6 simulated coils, R = 5: PSNR, dB", partial(_psnr, x, x >= 0))
    ours = contest.ours(bench.folder / "problem.h5")
    if costs := contest.peer("BART", partial(_pics, bench, "-e -i 60 -R W:7:0:{}", 0), (0.006, 0.012, 0.024), False):
        bench.ratio("the head / `bart pics -S -e -i 60 -R W:7:0:0.012`", ours.seconds / costs[0.012].seconds)
