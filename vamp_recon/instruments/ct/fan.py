"""The kind `fan`."""

import math

import numpy as np

from vamp_recon.instruments.base import Fields, Simulation
from vamp_recon.instruments.ct import common
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.operators.base import Operator
from vamp_recon.operators.cone import Fan


def read(context: Context) -> Reading:
    angles, centre = common.orbit(context, -2, "columns")
    lengths = common.distances(context)
    return shared(context, Fan(angles, context.y.shape[-1], *lengths, centre, context.number("voxel"), context.shape()))


def simulated_scanner(design: Design) -> tuple[Fields, int]:
    """A full turn at a magnification of 2, with voxels of 1; and the columns that cover the whole signal."""
    across = math.hypot(*design.shape[-2:])
    count = design.count(max(design.shape[-2:])) | 1  # odd, so that no view faces another
    lengths = {"source_distance": 2 * across, "detector_distance": 4 * across, "pitch": 2.0}
    return {"angles": np.arange(count) * 2 * np.pi / count, "shape": design.shape, **lengths}, int(1.04 * across) + 3


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    design.plane()
    fields, columns = simulated_scanner(design)
    return fields | {"angle_unit": "radians"}, Fan(columns=columns, **fields)


INSTRUMENT = common.instrument("fan", read, Simulation(simulate, 0.25))
