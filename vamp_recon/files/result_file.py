"""Write and read result files, an item at a time."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field
from vamp_recon.containers.inputs import Inputs
from vamp_recon.containers.output import publishing, writing_hdf5
from vamp_recon.containers.paths import files_named
from vamp_recon.containers.source import blaming, open_source
from vamp_recon.errors import InputError
from vamp_recon.files.geometry import Geometry
from vamp_recon.files.versions import check_version
from vamp_recon.recon.result import CANDIDATE_COLUMNS, COLUMNS, STATUSES, Result, as_columns
from vamp_recon.space import Space

FORMAT_VERSION = 3
_MOST_NOTES = 40
_ARRAYS = ("x", "x_error", "maps", "inclusion")
_TABLES = {"log": COLUMNS, "candidates": CANDIDATE_COLUMNS}


@dataclass(frozen=True)
class Contents:
    """What a result file is to hold."""

    settings: dict[str, Any]
    items: Sequence[int]
    is_batch: bool

    def place(self, position: int) -> tuple[Any, ...]:
        """Where an item's values lie: along a leading axis, or for a slab among the planes of those that are here."""
        if not (slabs := self.settings.get("slabs")):
            return (position,) if self.is_batch else (...,)
        start, stop = np.subtract(slabs[self.items[position]], slabs[self.items[0]][0]).tolist()
        return (..., slice(start, stop), *[slice(None)] * (2 - self.settings["slab_axis"]))

    def shape_for(self, item: Shape) -> Shape:
        if not (slabs := self.settings.get("slabs")):
            return (len(self.items),) * self.is_batch + item
        shape = list(item)
        shape[self.settings["slab_axis"] - 3] = sum(slabs[each][1] - slabs[each][0] for each in self.items)
        return tuple(shape)


def overall_status(statuses: Iterable[str]) -> str:
    worst = max(statuses, key=STATUSES.index, default=STATUSES[0])
    return "diverged" if worst == "failed" else worst


def write_result(
    path: Path, contents: Contents, results: Iterable[Result], force: bool, scratch: Path | None = None
) -> None:
    """`results` follow `contents.items`. An item that failed has no estimate, and is written as NaN."""
    with publishing(path, force, scratch) as temporary, writing_hdf5(temporary) as file:
        summaries, missing = [], []
        for index, result in enumerate(results):
            summaries.append(replace(result, x=np.zeros(0), x_error=None, maps=None, inclusion=None))
            if result.status == "failed":
                missing.append(index)
                continue
            for name in _ARRAYS:
                if (values := getattr(result, name)) is None:
                    continue
                if name not in file:
                    blank = np.nan if name == "inclusion" else None  # for items under another prior
                    file.create_dataset(name, contents.shape_for(values.shape), values.dtype, fillvalue=blank)
                file[name][contents.place(index)] = values
        if "x" not in file:
            file.create_dataset("x", contents.shape_for(tuple(contents.settings["signal_shape"])), np.float32)
        for name, index in product(set(_ARRAYS) & set(file), missing):
            file[name][contents.place(index)] = np.nan

        statuses, messages = [each.status for each in summaries], [each.message for each in summaries]
        for name in ("noise_var", "estimated_nmse_db", "misfit"):
            file[name] = np.array([getattr(each, name) for each in summaries], float)[
                slice(None) if contents.is_batch else 0
            ]
        _write_fitted(file.create_group("fitted"), [each.fitted for each in summaries], contents.is_batch)
        if contents.is_batch:
            file["item"] = np.array(contents.items, int)
            _write_column(file, "item_status", np.array(statuses, str))
            _write_column(file, "item_message", np.array(messages, str))
            _write_column(file, "item_notes", np.array(["\n".join(each.notes) for each in summaries], str))
        for name, columns in _TABLES.items():
            filled = [table for each in summaries if len((table := getattr(each, name))["item"])] or [
                as_columns([], columns)
            ]
            group = file.create_group(name)
            for column in filled[0]:
                _write_column(group, column, np.concatenate([table[column] for table in filled]))
        file.attrs["settings"] = json.dumps(contents.settings)
        file.attrs["message"] = next(filter(None, messages), "")
        notes = (
            _named_notes("slab" if contents.settings.get("slabs") else "item", contents.items, summaries)
            if contents.is_batch
            else summaries[0].notes
        )
        file.attrs["notes"] = "\n".join([*contents.settings.get("import_notes", ()), *notes])
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["status"] = overall_status(statuses)


def _write_fitted(group: h5py.Group, fitted: Sequence[dict[str, Array]], is_batch: bool) -> None:
    """In a batch, NaN fills what an item does not have."""
    for name in dict.fromkeys(name for each in fitted for name in each):
        own = {at: each[name] for at, each in enumerate(fitted) if name in each}
        if not is_batch:
            group[name] = own[0]
            continue
        shape = np.max([each.shape for each in own.values()], axis=0).astype(int)
        stack = np.full((len(fitted), *shape), np.nan, np.result_type(next(iter(own.values())), float))
        for at, values in own.items():
            stack[at : at + 1][(slice(None), *map(slice, values.shape))] = values
        group[name] = stack


def _named_notes(word: str, items: Sequence[int], results: Sequence[Result]) -> list[str]:
    """Each different note once, after the items that it concerns."""
    concerned: dict[str, list[int]] = {}
    for item, result in zip(items, results, strict=True):
        for note in result.notes:
            concerned.setdefault(note, []).append(item)
    notes = [f"{word}{'s' * (len(some) > 1)} {_runs(some)}: {note}" for note, some in concerned.items()]
    more = len(notes) - _MOST_NOTES
    return notes[:_MOST_NOTES] + [f"and {more} more notes, which /item_notes holds"] * (more > 0)


def _runs(items: list[int]) -> str:
    runs = np.split(items, np.flatnonzero(np.diff(items) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def _write_column(group: h5py.Group, name: str, values: Array) -> None:
    is_text = values.dtype.kind == "U"
    group.create_dataset(
        name, data=values.astype(object) if is_text else values, dtype=h5py.string_dtype() if is_text else None
    )


class ResultFile:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        with blaming(self.path):
            self._source = open_source(self.path)
            root = self._root = self._source.root
            if any(root.get(name) is None for name in ("format_version", "status", "settings", "x")):
                raise InputError("is not a finished result of `vamp-recon run`")
            version = root.field("format_version")
            self.version = check_version(version.text() if version.is_text else version.scalar(), FORMAT_VERSION)
            self.status = root.field("status").text()
            self.settings: dict[str, Any] = dict(json.loads(root.field("settings").text()))
            self.is_batch = root.get("item_status") is not None
            self.has_item_axis = self.is_batch and not self.settings.get("slabs")
            self.items: list[int] = root.get("item").read().tolist() if self.is_batch else [0]
            self.statuses: list[str] = self._column("item_status").tolist() if self.is_batch else [self.status]
            message, notes = (root.field(name).text() for name in ("message", "notes"))
            self.messages: list[str] = self._column("item_message").tolist() if self.is_batch else [message]
            self.notes = tuple(notes.splitlines())
            self.noise_vars: list[float] = root.get("noise_var").read().ravel().tolist()
            self.estimated_nmse_db, self.misfits = (  # earlier format versions lack them
                field.read().ravel().tolist() if (field := root.get(name)) else [np.nan] * len(self.items)
                for name in ("estimated_nmse_db", "misfit")
            )

    def __enter__(self) -> "ResultFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def _column(self, name: str, group: Any = None) -> Array:
        values = (group or self._root).get(name).read()
        return np.array([value.decode() for value in values], str) if values.dtype.kind == "O" else values

    def _table(self, name: str) -> dict[str, Array]:
        with blaming(self.path):
            if (group := self._root.group(name)) is None:
                return as_columns([], _TABLES[name])
            names = [
                *(column for column in _TABLES[name] if group.get(column) is not None),
                *(column for column in group.names() if column not in _TABLES[name]),
            ]
            return {column: self._column(column, group) for column in names}

    @cached_property
    def log(self) -> dict[str, Array]:
        return self._table("log")

    @cached_property
    def candidates(self) -> dict[str, Array]:
        return self._table("candidates")

    def has(self, name: str) -> bool:
        return self._root.get(name) is not None

    @cached_property
    def space(self) -> Space:
        shape, axes, spacing = (self.settings.get(name) for name in ("signal_shape", "axes", "spacing"))
        with blaming(self.path):
            guessed = Space.of(tuple(shape or ()))
            return Space(guessed.shape, tuple(axes or guessed.axes), tuple(spacing) if spacing else None)

    @cached_property
    def geometry(self) -> Geometry:
        with blaming(self.path):
            return Geometry(**self.settings.get("geometry", {})).migrated(self.version)

    @property
    def is_mri(self) -> bool:
        kind = self.settings.get("kind")  # before format version 3, complex values are the only sign
        return kind in ("mri", "nufft") if kind else self.values("x").dtype.kind == "c"

    @cached_property
    def inputs(self) -> Inputs:
        """This file, and all that it was made from."""
        with blaming(self.path):
            if self.version < 3:  # only the source was recorded
                return Inputs([self.path, *files_named(self.path.resolve().parent / self.settings["input"])])
            return Inputs([self.path]) | Inputs.recalled(self.settings["inputs"], self.path)

    def values(self, name: str) -> Field:
        """`x`, `x_error` or `inclusion`, to be read in parts."""
        return self._root.field(name)

    @cached_property
    def _item_notes(self) -> list[tuple[str, ...]]:
        if self._root.get("item_notes") is None:  # one item, or format version 1
            return [self.notes[len(self.settings.get("import_notes", ())) :]] * len(self.items)
        return [tuple(text.splitlines()) for text in self._column("item_notes")]

    def fitted(self, position: int) -> dict[str, Array]:
        with blaming(self.path):
            group, place = self._root.group("fitted"), (position,) if self.is_batch else (...,)
            padded = {name: np.asarray(group.field(name).read_stored(place)) for name in group.names()} if group else {}
        ends = {name: np.argwhere(np.isfinite(values))[-1:] + 1 for name, values in padded.items()}
        return {name: np.asarray(padded[name][tuple(map(slice, end[0]))]) for name, end in ends.items() if len(end)}

    def position(self, item: int) -> int:
        if item not in self.items:
            held = f"items {self.items[0]} to {self.items[-1]}" if self.items else "no items"
            raise InputError(f"--item is {item}, but {self.path} holds {held}")
        return self.items.index(item)

    def result(self, position: int = 0) -> Result:
        """The item at this position in the file."""
        item, place = self.items[position], Contents(self.settings, self.items, self.is_batch).place(position)

        def rows_of(table: dict[str, Array]) -> dict[str, Array]:
            rows = slice(*np.searchsorted(table["item"], [item, item + 1]))
            return {name: column[rows] for name, column in table.items()}

        with blaming(self.path):
            x, x_error, maps, inclusion = (
                self._root.field(name).read_stored(place) if self.has(name) else None for name in _ARRAYS
            )
        assert x is not None
        return Result(
            x,
            self.statuses[position],
            self.noise_vars[position],
            rows_of(self.log),
            self.messages[position],
            self._item_notes[position],
            self.estimated_nmse_db[position],
            rows_of(self.candidates),
            x_error,
            maps,
            None if inclusion is None or np.isnan(inclusion).all() else inclusion,
            self.fitted(position),
            self.misfits[position],
        )


def inputs_of_results(paths: Iterable[Path]) -> Inputs:
    inputs = Inputs()
    for path in paths:
        with ResultFile(path) as file:
            inputs |= file.inputs
    return inputs
