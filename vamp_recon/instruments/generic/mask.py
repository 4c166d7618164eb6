"""A signal with holes."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError, listed
from vamp_recon.instruments.base import Correction, Fields, Instrument, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.outliers import MOST_SHARE, neighbours
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.operators.base import Operator
from vamp_recon.operators.mask import Mask
from vamp_recon.recon.scan import Scan, Traits

_QUIET_SHARE = 0.25
_FAR = 3  # times the size of the bulk of the samples, and of a sample's neighbours


def read(context: Context) -> Reading:
    field = context.fields.field("mask")
    if field.ndim == 2 and context.y.shape[:-1] == field.shape and context.y.shape[1:] != field.shape:
        raise InputError(f"/operator/mask has shape {field.shape}, but needs the signal's, {context.y.shape}")
    return shared(context, Mask(field.mask().ravel() if field.is_vector else field.mask()))


def _differences(operator: Mask, values: Array, lag: int) -> tuple[Array, Array]:
    """At each place, the sum of half the squared differences from the samples `lag` further on, and their count."""
    squares, counts = np.zeros(values.shape), np.zeros(values.shape)
    for axis in operator.space.grid_axes:
        before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -lag), slice(lag, None)))
        paired = operator.mask[before] & operator.mask[after]
        squares[before] += paired * abs(values[before] - values[after]) ** 2 / 2
        counts[before] += paired
    return squares, counts


def estimate_noise(operator: Mask, y: Array) -> float | None:
    """From differences of samples one and two apart, carried back to a distance of 0, where the signal is quiet.

    Some stripes of the signal choose the quiet parts and others are measured, so as not to favour small noise.
    """
    from scipy.ndimage import uniform_filter

    values = operator.unpack(y)
    (squares, counts), (far_squares, far_counts) = _differences(operator, values, 1), _differences(operator, values, 2)
    stripe = np.indices(values.shape, sparse=True)[operator.space.grid_axes[0]] % 6
    width = int(np.ceil((90 * counts.size / max(counts.sum(), 1)) ** (1 / values.ndim)))
    nearby = uniform_filter(counts * (stripe < 2), width)
    activity = uniform_filter(squares * (stripe < 2), width) / np.maximum(nearby, 1e-12)
    measured = (stripe >= 3) & (stripe < 5) & (nearby > 1e-9)
    if min(counts[measured].sum(), far_counts[measured].sum()) < 100:
        return None
    quiet = measured & (activity <= np.quantile(activity[measured], _QUIET_SHARE))
    near, far = (
        sums[quiet].sum() / max(n[quiet].sum(), 1) for sums, n in ((squares, counts), (far_squares, far_counts))
    )
    return float(np.clip(2 * near - far, near / 4, near))


def _point_out_spikes(scan: Scan) -> tuple[Scan, str] | None:
    """A faulty sample and a point source look the same here, so both are kept."""
    operator, sizes = scan.operator, abs(scan.y - np.median(scan.y.real))
    assert isinstance(operator, Mask)
    far = np.flatnonzero(sizes > _FAR * np.quantile(sizes, 1 - MOST_SHARE))
    places = tuple(each[far] for each in np.nonzero(operator.mask))
    nearby = neighbours(operator.unpack(sizes), places, tuple(2 * (name != "c") for name in operator.space.axes))
    if not (alone := nearby[:, -1] < sizes[far] / _FAR).any():
        return None
    where = listed([str(each) for each in np.transpose(places)[alone][:9].tolist()])
    return scan, f"Warning: {alone.sum()} sample(s) stand far from all others, at {where}; if faulty, mask them out"


def simulate(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    mask = rng.permutation(design.size).reshape(design.shape) < design.count(design.size)
    return {"mask": mask}, Mask(mask)


INSTRUMENT = Instrument(
    read,
    lambda _: Traits(looks_random=False),
    (Correction("outliers", _point_out_spikes),),
    estimate_noise=estimate_noise,
    noise_shows=True,
    simulations={"mask": Simulation(simulate, 0.3)},
)
