"""The kind `nufft`."""

from functools import partial

import numpy as np

from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.mri import coils, reading
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.nufft import Nufft


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """Golden-angle spokes, with a readout that is oversampled twice."""
    side = max(design.plane())
    angles, radii = np.arange(design.count(side)) * np.pi * (5**0.5 - 1) / 2, np.arange(-side, side) / (2 * side)
    coords = np.stack([np.outer(np.sin(angles), radii), np.outer(np.cos(angles), radii)], axis=-1) * design.shape
    fields: Fields = {"coords": coords.astype(np.float32), "shape": design.shape, "maps": coils.simulated_maps(design)}
    return fields, Nufft(**fields)


INSTRUMENT = Instrument(
    reading.nufft,
    partial(coils.traits, shift_invariant=True),
    coils.CORRECTIONS,
    coils.estimate_noise,
    coils.noise_in,
    noise_shows=True,
    simulations={"nufft": Simulation(simulate, 0.25, stored_as=np.complex64)},
)
