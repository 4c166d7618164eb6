"""The kind `radon`: parallel-beam CT."""

import math

import numpy as np

from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.ct import corrections, tomography
from vamp_recon.instruments.ct.angles import radians
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.radon import Radon
from vamp_recon.recon.scan import Traits


def read(context: Context) -> Reading:
    fields, y = context.fields, context.y
    unit = fields.field("angle_unit", "; set it to degrees or radians").word()
    angles, centre = (
        radians(fields.field("angles").vector(real=True), unit),
        fields.optional("centre") or fields.optional("center"),
    )
    if y.ndim < 2 or y.shape[-2] != len(angles):
        mend = "; swap its axes, or pass --column-major" if y.shape[-1:] == (len(angles),) else ""
        raise InputError(
            f"/y has shape {y.shape}, but needs ({len(angles)}, detectors) to match /operator/angles{mend}"
        )
    return shared(context, Radon(angles, y.shape[-1], centre.scalar() if centre else None, context.shape()))


def traits(operator: Radon) -> Traits:
    return Traits(
        looks_random=False,
        shift_invariant=True,
        may_miss_pixels=True,
        holdout_shape=(len(operator.angles), 1),
        rehearsed=(np.argsort(np.argsort(operator.angles % np.pi)) % 10 == 5)[:, None],
    )


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    degrees = np.linspace(0, 180, design.count(max(design.plane())), endpoint=False)
    operator = Radon(np.deg2rad(degrees), int(math.hypot(*design.shape)) + 3, shape=design.shape)
    return {"angles": degrees, "angle_unit": "degrees", "shape": design.shape}, operator


INSTRUMENT = Instrument(
    read,
    traits,
    corrections.CORRECTIONS,
    corrections.estimate_noise,
    corrections.noise_in,
    simulations={"radon": Simulation(simulate, 0.25)},
    import_from=tomography.import_from,
)
