"""Single measurements that stand far from their neighbours."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import listed
from vamp_recon.recon.scan import Scan

MOST_SHARE = 0.02  # of the measurements; more than this are the signal's own doing


def neighbours(values: Array, places: tuple[Array, ...], reach: tuple[int, ...], beyond: float | None = None) -> Array:
    """For each place, a sorted row of the values up to `reach` away along each axis, without its own.

    Past an edge lies the value `beyond`, or else the one that is as far off on the place's other side.
    """
    steps = np.indices([2 * each + 1 for each in reach]).reshape(len(reach), -1) - np.array(reach)[:, None]
    steps, middles = steps[:, None, steps.any(axis=0)], np.array(places)[..., None]
    lasts = np.array(values.shape)[:, None, None] - 1
    is_past = (middles + steps < 0) | (middles + steps > lasts)
    near = values[tuple(np.clip(middles + np.where(is_past, -steps, steps), 0, lasts))]
    return np.sort(near if beyond is None else np.where(is_past.any(axis=0), beyond, near), axis=1)


def left_out(scan: Scan, wild: Array, what: str, stand_ins: Array | None = None) -> tuple[Scan, str] | None:
    """`wild` broadcasts to y. Later corrections see `stand_ins` in those places, or else 0."""
    if not 0 < wild.mean() <= MOST_SHARE:
        return None
    unpacked = scan.operator.unpack(np.broadcast_to(wild, scan.y.shape))
    places = np.argwhere(
        unpacked if wild.size == scan.y.size else unpacked.take(0, int(scan.operator.layout.swapped))
    )  # coils share theirs
    note = f"left out {wild.sum()} outlier(s), {what}, at {listed([str(each) for each in places[:9].tolist()])}"
    y = np.where(wild, 0 if stand_ins is None else stand_ins, scan.y).astype(scan.y.dtype)
    return replace(scan, y=y, usable=~wild if scan.usable is None else scan.usable & ~wild), note
