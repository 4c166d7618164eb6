"""The kind `nufft`."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.mri import coils, reading
from vamp_recon.instruments.mri.delays import GradientDelays
from vamp_recon.instruments.mri.inconsistency import by_area
from vamp_recon.operators.base import Operator
from vamp_recon.operators.nufft import Nufft, NufftSeries
from vamp_recon.recon.scan import Traits


def traits(operator: Nufft | NufftSeries) -> Traits:
    """Priors are judged on whole spokes or arms, where the file tells them apart."""
    count, length = operator.mask.size, operator.mask.shape[-1]
    readouts = np.flatnonzero(operator.mask) // (length if count >= 10 * length else 1)
    own = coils.traits(operator, readouts, np.ones(len(readouts), bool), shift_invariant=True)
    cells = np.rint(operator.coords[operator.mask]).astype(int) @ [1, 2**20]
    _, cell, crowds = np.unique(cells, return_inverse=True, return_counts=True)
    areas = 1 / np.maximum(crowds[cell] / operator.space.size * prod(operator.image_shape[-2:]), 1).astype(np.float32)
    return replace(own, areas=areas, implied_error=partial(by_area, areas))


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """Golden-angle spokes, with a readout that is oversampled twice."""
    frames, shape = (design.shape[0], design.shape[1:]) if design.is_series else (1, design.plane())
    spokes, radii = design.count(max(shape)), np.arange(-max(shape), max(shape)) / (2 * max(shape))
    angles = np.arange(frames * spokes).reshape(frames, spokes, 1) * np.pi * (5**0.5 - 1) / 2
    coords = (np.stack([np.sin(angles) * radii, np.cos(angles) * radii], axis=-1) * shape).astype(np.float32)
    fields: Fields = {"coords": coords[0], "shape": shape, "maps": coils.simulated_maps(design)}
    if not design.is_series:
        return fields, Nufft(**fields)
    operator = NufftSeries(coords, shape, fields["maps"], None, np.ones(coords.shape[:-1], bool))
    return fields | {"coords": coords, "axes": "t,y,x"}, operator


_COMMON = coils.instrument("nufft", reading.nufft, traits, simulate)
INSTRUMENT = replace(_COMMON, nuisances=lambda: (GradientDelays(), *_COMMON.nuisances()))
