"""From a detector's counts to line integrals: cropping, binning, flat and dark fields, and the logarithm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array
from vamp_recon.containers.frames import Frames
from vamp_recon.errors import InputError, listed
from vamp_recon.instruments.ct.raw import RawScan
from vamp_recon.instruments.request import Request
from vamp_recon.recon.likelihood import LEAST_COUNT

BLOCK_VALUES = 2**23  # that are read and worked on at a time
_DEAD_GAIN = 0.02  # of a good pixel's response
_SPOILT = 0.2  # of the beam: a flat or dark frame this far from the others
_COUNTED = 20  # a flat field below this is a transmission, and no count
_TRANSMISSION_STEPS = 60_000  # the counts that such a flat field is taken for


def bridged(values: Array, good: Array) -> Array:
    """In place, from the neighbours in the same row."""
    columns, good = np.arange(values.shape[-1]), np.broadcast_to(good, values.shape)
    for line in map(tuple, np.argwhere(~good.all(axis=-1))):
        known = good[line]
        values[line] = np.interp(columns, columns[known], values[line][known]) if known.any() else 0
    return values


class Detector:
    """`rows` are those that are kept, each as the stored rows that are binned into it.

    `heights` and `across` place the kept rows and columns in the whole picture, once its flips are undone.
    """

    def __init__(self, raw: RawScan, request: Request, rows: Array | None = None) -> None:
        """`rows` replace those that are asked for."""
        self._raw, self._request, self._notes, self.bin = raw, request, request.notes, request.bin or 1
        _, height, width = raw.projections.shape
        columns = np.array(request.chosen("columns", width))
        if len(columns) < self.bin:
            raise InputError(f"--bin is {self.bin}, but only {len(columns)} columns are kept")
        self.row_step = 1
        if rows is None:
            rows = np.array(request.chosen("slices", height))
            self.row_step = int(abs(rows[1] - rows[0])) if len(rows) > 1 else 1
            deep = self.bin if len(rows) >= self.bin and self.row_step == 1 else 1
            rows = rows[: len(rows) // deep * deep].reshape(-1, deep)
        columns = columns[: len(columns) // self.bin * self.bin]
        self.heights, self.across = rows.mean(axis=1), columns.reshape(-1, self.bin).mean(axis=1)
        self._column_step = self.bin * (-1 if columns[-1] < columns[0] else 1)
        self.rows, self._columns = (
            height - 1 - rows if raw.flips[0] else rows,
            width - 1 - columns if raw.flips[1] else columns,
        )
        self.shape = len(self.heights), len(self.across)
        self.views_at_once = max(BLOCK_VALUES // (self.shape[0] * self.shape[1]), 1)
        memory.require(f"one projection of {rows.size} × {width}", 64 * rows.size * width)
        self.below_dark = 0
        self._air: float | None = None  # its level, where that stands for the flat field
        self.is_counting, self._flat, self._dark = (
            True,
            np.ones(self.shape, np.float32),
            np.zeros(self.shape, np.float32),
        )
        if raw.flats is not None:
            self._set_fields(raw.flats, raw.darks)

    def spanning(self, low: float, high: float) -> "Detector":
        """One that keeps all the rows between these heights, and takes their values as this one does."""
        deep = self.rows.shape[1]
        starts = np.arange(
            round(self.heights[0] - (deep - 1) / 2) % deep, self._raw.projections.shape[1] - deep + 1, deep
        )
        first, last = np.clip(np.searchsorted(starts, [low, high]), 0, len(starts) - 1)
        other = Detector(self._raw, self._request, starts[first : last + 1, None] + np.arange(deep))
        other._take_values(self.is_counting, self._air)
        return other

    def flipped(self, column: float) -> float:
        """From the file's columns to a place across the picture, or back."""
        return self._raw.projections.shape[2] - 1 - column if self._raw.flips[1] else column

    def column_of(self, across: Any) -> Any:
        """Where places across the picture lie among the kept columns."""
        return (across - self.across[0]) / self._column_step

    def place_of(self, columns: Array) -> Array:
        """The other way round."""
        return np.asarray(self.across[0] + columns * self._column_step)

    def read(self, frames: Frames, views: Sequence[int] | Array, rows: slice | Array = slice(None)) -> Array:
        """(views, rows, columns), with binned pixels summed."""
        stored = self.rows[rows]
        at_once = max(BLOCK_VALUES // (stored.size * frames.shape[2]), 1)
        blocks = (
            frames.read(views[at : at + at_once], stored.ravel())[..., self._columns]
            for at in range(0, len(views), at_once)
        )
        return np.concatenate(
            [block.reshape(-1, *stored.shape, self.shape[1], self.bin).sum(axis=(2, 4)) for block in blocks]
        )

    def _set_fields(self, flats: Frames | float, darks: Frames | float) -> None:
        stacks = [self._all_of(each, name) for each, name in ((flats, "flat"), (darks, "dark"))]
        levels = [np.nanmean(stack, axis=(1, 2)) for stack in stacks]
        # Light only adds to a dark frame, and anything in the beam only takes from a flat one.
        usual = np.quantile(levels[0], 0.5, method="higher"), np.quantile(levels[1], 0.5, method="lower")
        means = []
        for name, stack, level, typical, share in zip(
            ("flat", "dark"), stacks, levels, usual, (_SPOILT, _SPOILT / 20), strict=True
        ):
            spoilt = abs(level - typical) > share * abs(usual[0] - usual[1])
            if spoilt.any():
                self._notes.append(
                    f"left out {name} frame(s) {listed(np.flatnonzero(spoilt))}, "
                    f"which read {level[spoilt][0]:.4g} and not {typical:.4g}"
                )
            means.append(_clipped_mean(stack[~spoilt]))
        self._dark, self._flat = means[1], means[0] - means[1]

    def _all_of(self, frames: Frames | float, name: str) -> Array:
        if not isinstance(frames, Frames):
            return np.full((1, *self.shape), frames * self.rows.shape[1] * self.bin, np.float32)
        if frames.shape[1:] != self._raw.projections.shape[1:]:
            raise InputError(
                f"the {name} frames are {frames.shape[1:]}, but the projections are {self._raw.projections.shape[1:]}"
            )
        most = max(8 * BLOCK_VALUES // (self.shape[0] * self.shape[1]), 5)
        return self.read(frames, np.unique(np.linspace(0, frames.shape[0] - 1, most).round().astype(int)))

    def learn_values(self, sample: Array) -> None:
        """Without flat fields: tell counts from line integrals, and take the flat field from the air."""
        stated = self._request.values or self._raw.holds
        if self._raw.flats is not None and stated != "integrals":
            return None
        holds = stated or _what_it_holds(sample, self._raw.angles)
        if not stated:
            self._notes.append(
                f"took the values as {holds.replace('integrals', 'line integrals')}; --values overrides that"
            )
        if holds == "integrals":
            return self._take_values(False, None)
        ends = (np.nanmedian(sample[..., side]) for side in (slice(2), slice(-2, None)))
        return self._take_values(True, float(max(*ends, np.nanquantile(np.nanmedian(sample, axis=0), 0.9))))

    def _take_values(self, is_counting: bool, air: float | None) -> None:
        self.is_counting, self._air = is_counting, air
        if air is not None:
            self._dark = _clipped_mean(self._all_of(self._raw.darks, "dark"))
            self._flat = np.maximum(air - self._dark, 0)

    @property
    def flat(self) -> Array:
        """The counts without the sample; those of a typical pixel, where one is dead."""
        typical = float(np.quantile(np.nan_to_num(self._flat), 0.75))
        if not typical > 0:
            raise InputError("no detector has a flat field and a projection above its dark field")
        return np.where(self._flat > _DEAD_GAIN * typical, self._flat, typical) * self._gain

    @property
    def _gain(self) -> np.float32:
        typical = np.quantile(np.nan_to_num(self._flat), 0.75)
        return np.float32(1 if typical >= _COUNTED else _TRANSMISSION_STEPS / typical)

    def integrals(self, views: Array, rows: slice | Array = slice(None)) -> Array:
        return self.converted(self.read(self._raw.projections, views, rows), rows)

    def converted(self, values: Array, rows: slice | Array) -> Array:
        """−log of the transmission. Dead pixels and NaN are bridged from their neighbours."""
        if not self.is_counting:
            return bridged(values / (self.rows.shape[1] * self.bin), np.isfinite(values))
        counts, flat = (values - self._dark[rows]) * self._gain, self.flat[rows]
        good = np.isfinite(counts) & (flat == self._flat[rows] * self._gain)
        self.below_dark += int(np.sum(good & (counts < 0)))
        return bridged(np.log(flat / np.where(good, np.maximum(counts, LEAST_COUNT), flat)), good)


def _clipped_mean(stack: Array) -> Array:
    """The mean over frames, without a zinger in any one of them."""
    if len(stack) < 3:
        return np.asarray(stack.mean(axis=0))
    middle = np.median(stack, axis=0)
    reach = 8 * np.nanmean(abs(stack[:, :: len(middle) // 64 + 1] - middle[:: len(middle) // 64 + 1]))
    return np.asarray(np.where(abs(stack - middle) > reach, middle, stack).mean(axis=0))


def _what_it_holds(sample: Array, angles: Array) -> str:
    """Air, at the detector's ends, is the brightest part of counts and the darkest of line integrals.

    A tilt series may show no air. But its slab grows thicker as it tilts, and so darker or brighter.
    """
    width, filled = max(1, sample.shape[-1] // 20), np.nan_to_num(sample, nan=np.nanmedian(sample))
    smooth = np.median([filled, *(np.roll(filled, step, -1) for step in (-1, 1))], axis=0)
    ends, (low, high) = smooth[..., np.r_[:width, -width:0]], np.quantile(smooth, [0.002, 0.998])
    position, doubt = (np.median(ends) - low) / max(high - low, 1e-30), 0.1
    if np.ptp(angles) < 0.9 * np.pi and abs(angles).max() < 0.49 * np.pi and len(angles) > 4:
        means, doubt = ends.mean(axis=(1, 2)), 0.3
        if np.ptp(means) > 0.05 * abs(means).max() and abs(trend := np.corrcoef(means, 1 / np.cos(angles))[0, 1]) > 0.8:
            return "integrals" if trend > 0 else "transmission"
    if abs(position - 0.5) < doubt:
        raise InputError(
            "cannot tell what the scan holds; pass --values transmission, or --values integrals if the sample is bright"
        )
    return "transmission" if position > 0.5 else "integrals"
