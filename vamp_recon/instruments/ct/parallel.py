"""The kind `radon`: parallel-beam CT, of a slice or of a stack of them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Simulation
from vamp_recon.instruments.ct import common
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.reading import Context, Reading, Slab, shared, variances_along
from vamp_recon.instruments.request import Request
from vamp_recon.operators.base import Operator
from vamp_recon.operators.radon import Radon


def read(context: Context) -> Reading:
    angles, centre = common.orbit(context, -2, "detectors")
    is_volume, y = context.axes == ("z", "y", "x"), context.y
    if is_volume and y.ndim < 3:
        raise InputError(f"/y has shape {y.shape}, but with the axes z,y,x it needs (slices, views, detectors)")
    scanner = Radon(
        angles, y.shape[-1], centre, context.shape(), y.shape[-3] if is_volume else None, context.number("pitch")
    )

    def slab(planes: range) -> Slab:
        plane = None if scanner.shape_is_default else scanner.signal_shape[1:]
        part = Radon(angles, scanner.columns, centre, plane, len(planes), context.number("pitch"))
        part.centre_row = scanner.centre_row - planes.start
        return Slab(part, planes, (slice(planes.start, planes.stop), slice(None), slice(None)))

    return replace(shared(context, scanner), slab=slab if is_volume else None, contents=partial(variances_along, y, 0))


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    slices, plane = (design.shape[0], design.shape[1:]) if len(design.shape) == 3 else (None, design.plane())
    degrees = np.linspace(0, 180, design.count(max(plane)), endpoint=False)
    operator = Radon(np.deg2rad(degrees), int(math.hypot(*plane)) + 3, None, plane, slices)
    return {
        "angles": degrees,
        "angle_unit": "degrees",
        "shape": design.shape,
        "axes": ",".join(operator.space.axes),
    }, operator


def import_from(request: Request) -> Fields | None:
    """Any raw CT scan, whatever its beam."""
    from vamp_recon.instruments.ct.importing import problem_of
    from vamp_recon.instruments.ct.sources import raw_scan

    return None if (raw := raw_scan(request)) is None else problem_of(raw, request)


INSTRUMENT = replace(common.instrument("radon", read, Simulation(simulate, 0.25)), import_from=import_from)
