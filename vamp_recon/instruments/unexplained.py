"""Spikes and zingers that y alone does not give away: single measurements that no image explains."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import listed
from vamp_recon.instruments.outliers import MOST_SHARE, neighbours
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.recon.fitting.nuisance import Fit, Nuisance
from vamp_recon.recon.scan import Scan

_OVER_MEDIAN = 400  # in the residual's power
_OVER_NEIGHBOURS = 2  # and over the third strongest nearby, where a fit to it has spread some of it
_RANGE = 100  # weaker ones wait until the fit is rid of the strongest
_MOSTLY = 0.6  # of the residual. Maps that are a little off miss the echo's own peak, and leaving that out gains less
_REACH = 2


class Outliers(Nuisance):
    """(count, axes): their places in y."""

    correction, field, is_shared, changes_rows = "outliers", "outliers", False, True

    screens_itself = True

    def __init__(self, has_coils: bool) -> None:
        """A spike strikes all coils at once."""
        self._has_coils = has_coils
        self.least_gain = _MOSTLY if has_coils else self.least_gain

    def _sampled(self, scan: Scan) -> Array:
        """Where one coil's measurements, or else all, lie in the user's layout."""
        layout = scan.operator.layout
        return layout.mask if self._has_coils and layout.mask is not None else np.ones(scan.y.shape, bool)

    def applied(self, scan: Scan, values: Array) -> Scan:
        wild = np.zeros_like(sampled := self._sampled(scan))
        wild[tuple(values.T.astype(int))] = True
        wild = wild[sampled][None] if self._has_coils else wild
        return replace(scan, usable=~wild & (True if scan.usable is None else scan.usable))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        powers = abs(fit.residual) ** 2 * fit.weights
        least = _OVER_MEDIAN * np.median(powers.ravel()[::7]) * (len(powers) if self._has_coils else 1)
        if isinstance(fit.scan.operator, CoilOperator):  # the very centre of k-space is never a spike
            packed, powers = (
                powers.sum(axis=0) * (fit.scan.operator.frequency > 0),
                np.zeros((sampled := self._sampled(fit.scan)).shape),
            )
            powers[sampled] = packed
        if not (least and powers.max() > least):
            return None
        places = np.nonzero(powers > max(least, powers.max() / _RANGE))
        near = neighbours(powers, places, tuple(min(_REACH, length - 1) for length in powers.shape), 0)
        found = np.transpose(places)[(powers[places] > _OVER_NEIGHBOURS * near[:, -3]) & (powers[places] > near[:, -1])]
        return (
            (found if values is None else np.vstack([values, found]), fit.signal)
            if 0 < len(found) <= MOST_SHARE * powers.size
            else None
        )

    def note(self, scan: Scan, values: Array) -> str:
        return f"left out {len(values)} outlier(s) that no image explains, at {listed(values.tolist())}"
