"""A stack of detector frames, wherever it is kept, read a part at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field


@dataclass(frozen=True)
class Frames:
    """A field seen as (frames, rows, columns). `axes` names its own: column, with view, row or both."""

    field: Field
    axes: tuple[str, ...]
    chosen: Array | None = None  # of its frames

    def _length(self, name: str) -> int:
        return self.field.shape[self.axes.index(name)] if name in self.axes else 1

    @property
    def shape(self) -> Shape:
        return (
            self._length("view") if self.chosen is None else len(self.chosen),
            self._length("row"),
            self._length("column"),
        )

    def read(self, frames: Sequence[int] | Array, rows: Sequence[int] | Array) -> Array:
        """In single precision. A file is read by a list along one axis, and by a range along the other."""
        wanted = {"view": np.asarray(frames) if self.chosen is None else self.chosen[frames], "row": np.asarray(rows)}
        stored = self.axes[::-1] if self.field.reversed else self.axes
        listed = max(wanted, key=lambda name: (np.ptp(wanted[name]) + 1) / len(wanted[name]) * (name in stored))
        index, places = dict.fromkeys(stored, slice(None)), {}
        for name, values in wanted.items():
            unique, places[name] = np.unique(values, return_inverse=True)
            if name != listed or np.ptp(unique) < len(unique):
                index[name], places[name] = slice(unique[0], unique[-1] + 1), values - unique[0]
            else:
                index[name] = unique.tolist()
        values = self.field.read_stored(tuple(index[name] for name in stored))
        order = ("view", "row", "column")
        values = values.transpose([stored.index(name) for name in order if name in stored])
        values = np.expand_dims(values, [at for at, name in enumerate(order) if name not in stored])
        return values[np.ix_(places["view"], places["row"])].astype(np.float32)
