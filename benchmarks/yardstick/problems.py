"""The yardstick's problems. A family is one kind of operator with one kind of signal."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import scipy.io
import scipy.linalg
import tifffile
from scipy import ndimage

import vamp_recon as vr
from benchmarks.harness import data_folder
from benchmarks.mri import line_masks
from vamp_recon.arrays import Array, Shape, decibels, energy, gaussian
from vamp_recon.containers.images import read_image, resized
from vamp_recon.instruments.simulation import Design, phantom, simulation_of

Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    problem: vr.Problem
    error_db: Callable[[Array], float]
    is_nmse: bool = True  # so the estimated NMSE can be held against it
    title: str = ""


Family = Callable[[Rng], Case]


def is_set_aside(family: str) -> bool:
    """A third of the families are for the end, and not to develop on."""
    return zlib.crc32(family.encode()) % 3 == 0


def nmse_db(truth: Array, x: Array) -> float:
    return decibels(energy(x - truth) / energy(truth) + 1e-30)


def _linked(rng: Rng) -> Array:
    """Allele counts, where each marker copies its neighbour in most people."""
    haplotypes = rng.random((2, 160, 300)) < 0.3
    for column in range(1, 300):
        haplotypes[..., column] = np.where(rng.random((2, 160)) < 0.9, *haplotypes.T[column - 1 : column + 1].mT)
    return np.asarray(haplotypes.sum(0), float)


def _lead_field(rng: Rng) -> Array:
    sensors, sources = rng.uniform(-1, 1, (64, 1, 2)), rng.uniform(-1, 1, (180, 2))
    return np.asarray((np.sum((sensors - sources) ** 2, axis=-1) + rng.uniform(0.1, 0.3, 180) ** 2) ** -1.5)


def _spectra(rng: Rng) -> Array:
    bands = ndimage.gaussian_filter1d(rng.standard_normal((90, 220)), 2)
    return np.asarray(2 + np.sin(np.linspace(0, 5, 220)) + bands + 0.02 * rng.standard_normal(bands.shape))


def _conditioned(rng: Rng) -> Array:
    left, _, right = np.linalg.svd(rng.standard_normal((140, 280)), full_matrices=False)
    return np.asarray(left * np.geomspace(1, 0.01, 140) @ right)


def _steering(rng: Rng) -> Array:
    return np.exp(1j * np.pi * np.outer(np.sort(rng.uniform(0, 90, 70)), np.linspace(-1, 1, 180)))


def _autoregressive(rng: Rng) -> Array:
    return np.asarray(
        rng.standard_normal((700, 900)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.8 ** np.r_[:900]))
    )


def _filter(taps: Array, length: int, boundary: str) -> Callable[[Rng], vr.Operator]:
    return lambda _: vr.Convolution(taps / abs(taps).sum(), (length,), boundary)


def _simulated(kind: str, shape: Shape, sampling: float, rng: Rng, **design: object) -> vr.Operator:
    operator: vr.Operator = simulation_of(kind)[1].build(Design(shape, sampling, coils=4, **design), rng)[1]  # type: ignore[arg-type]
    return operator


_TAPS = np.arange(-15, 16)
_LINE_OPERATORS: dict[str, Callable[[Rng], Array | vr.Operator]] = {
    "gaussian": lambda rng: rng.standard_normal((130, 320)),
    "large gaussian": lambda rng: rng.standard_normal((600, 1500)),
    "overdetermined": lambda rng: rng.standard_normal((260, 170)),
    "0/1 patterns": lambda rng: 1.0 * (rng.random((150, 300)) < 0.5),
    "large 0/1 patterns": lambda rng: 1.0 * (rng.random((600, 1200)) < 0.5),
    "linked markers": _linked,
    "lead field": _lead_field,
    "spectra": _spectra,
    "ill-conditioned": _conditioned,
    "antennas": _steering,
    "autoregressive": _autoregressive,
    "band-pass": _filter(np.cos(_TAPS / 1.6) * np.exp(-(_TAPS**2) / 30), 400, "periodic"),
    "box": _filter(np.ones(7), 400, "valid"),
    "long blur": _filter(np.exp(-abs(_TAPS) / 2), 3000, "periodic"),
    "coded line": partial(_simulated, "transform", (2048,), 0.3),
    "gappy line": partial(_simulated, "mask", (700,), 0.4),
}
_IMAGE_OPERATORS: dict[str, Callable[[Rng], Array | vr.Operator]] = {
    "coded": partial(_simulated, "transform", (96, 96), 0.25),
    "one-pixel camera": lambda rng: vr.DenseMatrix(1.0 * (rng.random((640, 1600)) < 0.5), (40, 40)),
    "coils": partial(_simulated, "mri", (96, 96), 0.25),
    "one coil": lambda rng: vr.Mri((rng.random((80, 80)) < 0.3) | (np.hypot(*np.indices((80, 80)) - 40) < 6)),
    "spokes": partial(_simulated, "nufft", (64, 64), 0.3),
    "views": partial(_simulated, "radon", (96, 96), 0.3),
    "fan": partial(_simulated, "fan", (64, 64), 0.5),
    "lens": partial(_simulated, "convolution", (96, 96), 1.0),
    "lens with borders": partial(_simulated, "convolution", (80, 80), 1.0, boundary="valid"),
    "holes": partial(_simulated, "mask", (112, 112), 0.35),
}


def _sparse(rate: float, is_signed: bool, rng: Rng, shape: Shape) -> Array:
    x = np.zeros(shape)
    count = max(round(rate * x.size), 3)
    values = rng.standard_normal(count) if is_signed else rng.uniform(0.3, 1.5, count)
    x.flat[rng.permutation(x.size)[:count]] = values
    return x


def _photograph(rng: Rng, shape: Shape) -> Array:
    paths = sorted((data_folder() / "images").glob("*.png"))
    return resized(read_image(paths[rng.integers(len(paths))]), shape)


_LINES: dict[str, Callable[[Rng, Shape], Array]] = {
    "few effects": partial(_sparse, 0.025, True),
    "many amounts": partial(_sparse, 0.1, False),
    "heavy tails": lambda rng, shape: rng.standard_t(2.5, shape),
    "levels": lambda rng, shape: np.cumsum(_sparse(0.015, True, rng, shape)) + 0.3,
    "waves": lambda rng, shape: ndimage.gaussian_filter(rng.standard_normal(shape), shape[0] / 40),
}
_IMAGES: dict[str, Callable[[Rng, Shape], Array]] = {
    "photograph": _photograph,
    "ellipses": lambda rng, shape: phantom((3, *shape), False, int(rng.integers(1000)))[1],
    "points": partial(_sparse, 0.015, False),
    "foam": lambda rng, shape: np.tanh(30 * ndimage.gaussian_filter(rng.standard_normal(shape), 2)) + 1,
}


def _measured(build: Callable[[Rng], Array | vr.Operator], draw: Callable[[Rng, Shape], Array], rng: Rng) -> Case:
    """The noise level is unknown, stated, or stated wrongly."""
    operator = build(rng)
    operator = vr.DenseMatrix(operator) if isinstance(operator, np.ndarray) else operator
    x, snr, factor = draw(rng, operator.signal_shape), rng.uniform(12, 50), rng.choice([0, 0, 0, 0, 1, 1, 0.03, 10])
    clean = operator.forward(x.astype(complex if operator.is_complex else float))
    noise_var = float(clean.var()) * 10 ** (-snr / 10)
    y = operator.unpack(clean + noise_var**0.5 * gaussian(rng, clean.shape, clean.dtype))
    title = f"{snr:.0f} dB" + f", noise_var × {factor:g}" * bool(factor)
    return Case(vr.Problem(operator, y, float(factor * noise_var) or None), partial(nmse_db, x), title=title)


def _unseen_rows(matrix: Array, y: Array, rng: Rng) -> Case:
    test, train = np.split(rng.permutation(len(y)), [len(y) // 4])
    matrix, y = matrix - matrix[train].mean(0), y - y[train].mean()
    return Case(
        vr.Problem(vr.DenseMatrix(matrix[train]), y[train]), lambda x: nmse_db(y[test], matrix[test] @ x), False
    )


def _real_matrices() -> Iterator[tuple[str, Family]]:
    data = np.load(data_folder() / "matrices.npz")
    for trait, yields in enumerate(data["wheat_yields"].T):
        yield f"real: wheat, trait {trait}", partial(_unseen_rows, data["wheat"].astype(float), yields)
    for trait, values in enumerate(data["genotype_traits"].T):
        yield f"real: genotypes, trait {trait}", partial(_unseen_rows, data["genotypes"].astype(float), values)
    yield "real: gasoline", partial(_unseen_rows, data["gasoline"].astype(float), data["octane"])
    spectrum, operator = data["nmr"], vr.Mri(data["nmr_mask"])
    problem = vr.Problem(operator, operator.unpack(operator.forward(spectrum.astype(complex))))
    yield "real: NMR", lambda _: Case(problem, partial(nmse_db, spectrum))


def _mri_scan(name: str, mask: Array, rng: Rng) -> Case:
    """Through a problem file, which estimates the coil maps."""
    import tempfile

    kspace = np.load(data_folder() / "mri_scans.npz")[name]
    reference = np.linalg.norm(np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (1, 2))), (1, 2)), axis=0)
    body = ndimage.binary_fill_holes(ndimage.gaussian_filter(reference, 2) > 0.08 * np.quantile(reference, 0.99))
    y = (kspace * mask).astype(np.complex64)
    with tempfile.TemporaryDirectory() as folder:
        vr.write_problem(path := f"{folder}/scan.h5", {"y": y if len(y) > 1 else y[0], "operator": {"kind": "mri"}})
        with vr.ProblemFile(path) as file:
            problem = file.problem()

    def error_db(x: Array) -> float:
        ours, true = abs(x)[body].astype(float), reference[body]
        return nmse_db(true, ours * (ours @ true) / (ours @ ours))

    return Case(problem, error_db, False)


def _unseen_views(scanner: Callable[[Array], vr.Operator], y: Array, angles: Array, step: int, rng: Rng) -> Case:
    kept = np.s_[rng.integers(step) :: step]
    others, unseen = scanner(np.delete(angles, kept)), np.delete(y, kept, axis=0)
    problem = vr.Problem(scanner(angles[kept]), y[kept].astype(np.float32), nonnegative=True)
    return Case(problem, lambda x: nmse_db(unseen, others.forward(x)), False)


def _real_scans() -> Iterator[tuple[str, Family]]:
    for name, title, mask in line_masks():
        yield f"scan: {name}, {title}", partial(_mri_scan, name, mask)
    porous, wood = np.load(data_folder() / "porous.npz"), tifffile.imread(data_folder() / "wood.tif")[:313]
    disc = scipy.io.loadmat(data_folder() / "htc2022_07a_full.mat", simplify_cells=True)["CtDataFull"]["sinogram"]
    grains = porous["sinograms"][0]
    scans: dict[str, tuple[Callable[[Array], vr.Operator], Array, Array, int]] = {
        "porous": (lambda angles: vr.Radon(angles, grains.shape[1], 133.47), grains, porous["radians"], 3),
        "wood": (lambda angles: vr.Radon(angles, wood.shape[1], 252.52), wood, np.r_[:313] * 2 * np.pi / 625, 10),
        "disc": (
            lambda angles: vr.Fan(angles, 280, 410.66, 553.74, 0.4),
            disc[:720].reshape(720, 280, 2).mean(2),
            np.r_[:720] * np.pi / 360,
            16,
        ),
    }
    for name, scan in scans.items():
        yield f"scan: {name}", partial(_unseen_views, *scan)


def families() -> dict[str, Family]:
    pairs = (*product(_LINE_OPERATORS.items(), _LINES.items()), *product(_IMAGE_OPERATORS.items(), _IMAGES.items()))
    made: dict[str, Family] = {
        f"{'image' if signal in _IMAGES else 'line'}: {signal}, {kind}": partial(_measured, build, draw)
        for (kind, build), (signal, draw) in pairs
    }
    return made | dict(_real_matrices()) | dict(_real_scans())
