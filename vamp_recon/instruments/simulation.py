"""Made-up problems: a signal measured by any kind of instrument."""

import numpy as np

from vamp_recon.arrays import Array, Shape, gaussian, power
from vamp_recon.instruments.base import Fields, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.registry import KINDS, instrument_of


def sparse_signal(shape: Shape, rate: float, seed: int) -> Array:
    rng = np.random.default_rng([seed, 0])
    return rng.standard_normal(shape) * (rng.random(shape) < rate)


def phantom(shape: Shape, is_series: bool, seed: int) -> Array:
    """Ellipsoids within a larger one. In a series they are ellipses that swell and shrink."""
    rng, (first, *plane) = (
        np.random.default_rng([seed, 1]),
        np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True),
    )
    places = [0 * first if is_series else first, *plane]
    body = sum(each**2 for each in places) < 0.8
    signal = 0.4 * body
    for _ in range(24):
        middle, radii = rng.uniform(-0.55, 0.55, 3) * [not is_series, 1, 1], rng.uniform(0.06, 0.3, 3)
        size = 1 + 0.5 * np.sin(np.pi * first + rng.uniform(0, 6)) * (is_series and rng.random() < 0.3)
        inside = sum(((each - at) / radius) ** 2 for each, at, radius in zip(places, middle, radii, strict=True)) < size
        signal = np.where(inside & body, rng.uniform(0.1, 1), signal)
    return np.asarray(signal)


def simulation_of(name: str) -> tuple[str, Simulation]:
    """The kind that offers this simulation, and the simulation."""
    offers = ((kind, instrument_of(kind).simulations) for kind in ([name] if name in KINDS else KINDS))
    return next((kind, simulations[name]) for kind, simulations in offers if name in simulations)


def measure(name: str, design: Design, signals: Array, snr: float) -> Fields:
    """The fields of a problem file in which each of `signals` is measured at `snr` dB; a batch if there are several."""
    rng, (kind, simulation) = np.random.default_rng([design.seed, 2]), simulation_of(name)
    fields, operator = simulation.build(design, rng)
    signals = signals.astype(complex) if operator.is_complex else signals
    split = np.iscomplexobj(signals) and not operator.is_complex
    clean = np.stack(
        [operator.forward(x.real) + 1j * operator.forward(x.imag) if split else operator.forward(x) for x in signals]
    )
    noise_var = (float(clean.var()) if simulation.snr_ignores_mean else power(clean)) * 10 ** (-snr / 10)
    y = np.stack([operator.unpack(each) for each in clean + noise_var**0.5 * gaussian(rng, clean.shape, clean.dtype)])
    if simulation.stored_as is not None:
        y, signals = y.astype(simulation.stored_as), signals.astype(simulation.stored_as)
    y, signals = (each[0] if len(each) == 1 else each for each in (y, signals))
    return {
        "y": y,
        "noise_var": noise_var,
        "x_true": signals,
        "operator": {"kind": kind, **({"axes": "t,y,x"} if design.is_series else {}), **fields},
    }
