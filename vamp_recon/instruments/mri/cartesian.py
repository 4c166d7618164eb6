"""The kind `mri`."""

from dataclasses import replace
from functools import partial

import numpy as np

from vamp_recon.containers.paths import is_cfl
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.mri import arrays, bart, coils, fastmri, ismrmrd, reading
from vamp_recon.instruments.mri.inconsistency import ByLines, by_area
from vamp_recon.instruments.request import Request
from vamp_recon.operators.base import Operator
from vamp_recon.operators.mri import Mri
from vamp_recon.recon.scan import Traits
from vamp_recon.space import Space

_CENTRE = 0.05  # cycles a pixel
_ONE_SIDED = 0.8  # the short side of k-space over the long one


def traits(operator: Mri) -> Traits:
    """Priors are judged on lines like those that are missing: away from the centre, or at a partial-Fourier edge."""
    mask = operator.mask
    reached = [mask.any(tuple(set(range(mask.ndim)) - {axis})) for axis in range(mask.ndim)]
    sparsest = int(np.argmin([each.mean() for each in reached]))
    # A partial echo cuts all readouts alike, and so does not tell them apart.
    axes = [
        axis
        for axis, seen in enumerate(reached)
        if axis == sparsest or np.diff(mask.compress(seen, axis), axis=axis).any()
    ]
    places, lengths = np.array(np.nonzero(mask)), np.array(mask.shape)
    frequencies = (places.T - lengths // 2) / lengths * np.isin(range(mask.ndim), operator.axes)
    readouts = np.ravel_multi_index(tuple(places[axes]), lengths[axes])
    distances = np.linalg.norm(frequencies[:, axes], axis=1)
    traits = replace(coils.traits(operator, readouts, distances > _CENTRE), implied_error=partial(by_area, 1.0))
    if whole := [axis for axis in operator.axes if axis not in axes]:
        traits = replace(
            traits, implied_error=ByLines(readouts, distances, places[whole[-1]], operator.has_estimated_maps)
        )
    for along in (sign * frequencies[:, axis] for axis in range(mask.ndim) for sign in (1, -1)):
        if _CENTRE < along.max() < -_ONE_SIDED * along.min():
            edge = along > max(np.quantile(along, 1 - coils.VALIDATION_SHARE / 2), _CENTRE)
            return replace(traits, validation_mask=edge[None], is_one_sided=True)
    return replace(traits, can_hold_out=not mask.all())


def simulate(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    """Points of k-space, or with three axes whole readouts, ever fewer away from a fully sampled centre."""
    shape = design.shape if len(design.shape) == 3 else design.plane()
    down, across = np.meshgrid(*(abs(np.arange(n) - n // 2) / n for n in shape[:2]), indexing="ij")
    down *= not design.is_series
    priority = rng.random(shape[:2]) * (np.hypot(down, across) + 0.02) ** 1.5 * (np.maximum(down, across) > 0.07)
    mask = np.broadcast_to((priority <= np.quantile(priority, design.sampling)).T, shape[::-1]).T.copy()
    axes, maps = ("t", "y", "x") if design.is_series else ("z", "y", "x")[-len(shape) :], coils.simulated_maps(design)
    return {"mask": mask, "maps": maps, "axes": ",".join(axes)}, Mri(mask, maps, space=Space(shape, axes))


def import_from(request: Request) -> Fields | None:
    """Any raw MRI scan, with or without a trajectory."""
    if is_cfl(request.path):
        return bart.read_bart(request.path, request)
    if (
        (root := request.root) is None
        or root.group("exchange") is not None
        or request.arrays.keys() & {"angles", "psf", "flats"}
    ):
        return None
    if not request.axes and fastmri.is_fastmri(root):
        return fastmri.read_fastmri(root, request)
    if (dataset := root.group(request.variable or "dataset")) is not None and "xml" in dataset.names():
        return ismrmrd.read_ismrmrd(dataset, request)
    return arrays.read_kspace(root, request)


INSTRUMENT = replace(coils.instrument("mri", reading.mri, traits, simulate), import_from=import_from)
