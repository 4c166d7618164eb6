"""Stripes as correlated noise, so that x is solved for together with what no fit has told of them."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array

LEAST_FITTED_VIEWS = 64  # with fewer, a fit tells stripes too poorly from the sample to be worth its time
_OCTAVES = 5  # of detail along the detector: stripes from one column wide to about 16
_CLEAR = 2  # times the size that the sample and the noise account for
_END = 0.1  # of half a turn
_LEAST_WEIGHT = 2**-5


def _octaves(columns: int) -> Array:
    """For each cosine along the detector, 0 for the finest octave; _OCTAVES for those that carry the sample's bulk."""
    index = np.arange(columns)
    return np.where(index < 8, _OCTAVES, np.minimum(np.log2(columns / np.maximum(index, 1)).astype(int), _OCTAVES))


@dataclass(frozen=True)
class StripeFilter:
    """Whitens stripes: it scales each octave of what all views share by its weight. It is its own adjoint."""

    weights: tuple[float, ...]
    view_axis: int

    @classmethod
    def fit(cls, stack: Array, angles: Array, centre: float, view_axis: int) -> "StripeFilter | None":
        """From sinograms of (rows, views, columns).

        What the views share is the sample's too. But its slow changes from view to view are about as strong, and hold
        no stripes; and a round, centred sample looks the same on both sides of the axis, which stripes do not. One
        that is a little off centre does not either, but what it differs by changes sign over half a turn.
        """
        from scipy.ndimage import gaussian_filter1d, map_coordinates

        columns, ratios = np.arange(stack.shape[-1]), []
        finer = scipy.fft.dct(stack.astype(float), axis=1, norm="ortho")[:, :5]
        turned = (angles - angles.min()) / np.pi
        opposed = (turned < _END) | (
            abs(turned - 1) < _END
        )  # stripes stay in their sum, and an off-centre part cancels
        sides = [
            stack[:, opposed & (np.rint(turned) == side)].mean(axis=1) for side in np.unique(np.rint(turned[opposed]))
        ]
        parts = np.stack([np.mean(sides, axis=0), stack[:, ~opposed | opposed.all()].mean(axis=1)], axis=1)
        finer = np.concatenate([finer, parts * len(angles) ** 0.5], axis=1)
        mirrored = 2 * centre - columns
        paired = (mirrored >= 0) & (mirrored <= columns[-1])
        for octave in range(_OCTAVES):
            coarser = gaussian_filter1d(finer, 0.8 * 2**octave, axis=-1, mode="nearest")
            band, finer = np.diff(finer - coarser, 2, prepend=0, append=0), coarser
            shared, changing = np.median(abs(band[:, 0])), np.median(abs(band[:, 1:-2]))
            if paired.mean() > 0.5:
                uneven, at_the_ends, between = (
                    part[:, paired] - [map_coordinates(row, [mirrored[paired]], mode="nearest") for row in part]
                    for part in (band[:, 0], band[:, -2], band[:, -1])
                )
                size = np.median(abs(uneven))
                shared = min(shared, size) * (np.median(at_the_ends * np.sign(between)) > size / 2)
            ratios.append(shared / changing if changing > 0 and len(columns) >= 16 * 2**octave else 1.0)
        # Powers of two, so that the slices of a scan mostly share one operator.
        weights = np.clip(2.0 ** -np.floor(np.log2(np.maximum(ratios, 1)) + 0.25), _LEAST_WEIGHT, 1)
        return cls(tuple(weights.tolist()), view_axis) if max(ratios[:2]) > _CLEAR or max(ratios) > 2 * _CLEAR else None

    def __call__(self, values: Array, rows: Array) -> Array:
        axis = self.view_axis
        shared = (values * rows).sum(axis, keepdims=True) / int(rows.sum(axis).max())
        cuts = 1 - np.array([*self.weights, 1])[_octaves(values.shape[-1])]
        stripes = scipy.fft.idct(scipy.fft.dct(shared, norm="ortho") * cuts, norm="ortho")
        return values - rows * stripes.astype(values.dtype)
