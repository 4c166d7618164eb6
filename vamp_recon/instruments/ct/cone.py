"""The kind `cone`."""

from dataclasses import replace
from math import ceil, floor, hypot

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Simulation
from vamp_recon.instruments.ct import common
from vamp_recon.instruments.ct.fan import simulated_scanner
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.reading import Context, Reading, Slab, shared, variances_along
from vamp_recon.operators.base import Operator
from vamp_recon.operators.cone import Cone


def read(context: Context) -> Reading:
    (angles, centre), lengths = common.orbit(context, -3, "rows, columns"), common.distances(context)
    grid = context.number("voxel"), context.shape()
    lifted = (context.number("height") or 0.0) / (grid[0] or lengths[2] * lengths[0] / (lengths[1] or 1) or 1)
    whole = Cone(angles, context.y.shape[-2:], *lengths, centre, context.number("centre_row"), *grid, lifted)
    count, *plane = whole.signal_shape
    base = lifted - count / 2  # the height of its lowest face, in voxels
    radius = min(hypot(*plane) / 2, whole.field_radius)

    def slab(planes: range) -> Slab:
        """The rows that see these planes, and all the planes that those rows see."""
        low, high = whole.rows_seeing((planes.start + base, planes.stop + base), radius)
        first = min(max(floor(low + 0.5), 0), whole.rows - 1)
        rows = range(first, max(min(ceil(high + 0.5), whole.rows), first + 1))
        low, high = whole.planes_seen((rows.start - 0.5, rows.stop - 0.5), radius)
        planes = range(min(floor(low - base), planes.start), max(ceil(high - base), planes.stop))
        height, detector = (planes.start + planes.stop) / 2 + base, (len(rows), whole.columns)
        part = Cone(
            angles, detector, *lengths, centre, whole.centre_row - first, whole.voxel, (len(planes), *plane), height
        )
        part.shape_is_default = whole.shape_is_default
        return Slab(part, planes, (slice(None), slice(rows.start, rows.stop), slice(None)))

    def contents() -> Array:
        rows = [whole.rows_seeing((base + at + 0.5,) * 2, 0)[0] for at in range(count)]
        return np.interp(rows, np.arange(whole.rows), variances_along(context.y, 1), 0, 0)

    return replace(shared(context, whole), slab=slab, contents=contents)


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    if len(design.shape) != 3:
        raise InputError(f"cone measures a volume, but the signal has shape {design.shape}")
    fields, columns = simulated_scanner(design)
    return fields | {"angle_unit": "radians"}, Cone(detector=(int(1.34 * design.shape[0]) + 3, columns), **fields)


INSTRUMENT = common.instrument("cone", read, Simulation(simulate, 0.4, side=64, axes=3))
