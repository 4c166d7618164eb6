"""The kind `nufft`."""

import numpy as np

from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.mri import coils, reading
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.nufft import Nufft
from vamp_recon.recon.scan import Traits


def traits(operator: Nufft) -> Traits:
    """Priors are judged on whole spokes or arms, where the file tells them apart."""
    count, length = operator.measurement_shape[1], operator.layout.shape[-1]
    readouts = np.arange(count) // (length if count >= 10 * length else 1)
    return coils.traits(operator, readouts, np.ones(count, bool), shift_invariant=True)


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """Golden-angle spokes, with a readout that is oversampled twice."""
    side = max(design.plane())
    angles, radii = np.arange(design.count(side)) * np.pi * (5**0.5 - 1) / 2, np.arange(-side, side) / (2 * side)
    coords = np.stack([np.outer(np.sin(angles), radii), np.outer(np.cos(angles), radii)], axis=-1) * design.shape
    fields: Fields = {"coords": coords.astype(np.float32), "shape": design.shape, "maps": coils.simulated_maps(design)}
    return fields, Nufft(**fields)


INSTRUMENT = Instrument(
    reading.nufft,
    traits,
    coils.CORRECTIONS,
    coils.estimate_noise,
    coils.noise_in,
    noise_shows=True,
    simulations={"nufft": Simulation(simulate, 0.25, stored_as=np.complex64)},
)
