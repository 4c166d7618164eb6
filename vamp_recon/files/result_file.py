"""Write and read result files, an item at a time."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.output import publishing, writing_hdf5
from vamp_recon.containers.source import blaming, open_source
from vamp_recon.errors import InputError
from vamp_recon.files.versions import check_version
from vamp_recon.recon.result import Result, as_columns
from vamp_recon.space import Space

FORMAT_VERSION = 2
_MOST_NOTES = 40
STATUSES = ("converged", "max-iterations", "diverged", "failed")  # from best to worst


@dataclass(frozen=True)
class Contents:
    """What a result file is to hold."""

    settings: dict[str, Any]
    items: Sequence[int]
    is_batch: bool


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
            summaries.append(replace(result, x=np.zeros(0)))
            if result.status == "failed":
                missing.append(index)
            elif not contents.is_batch:
                file["x"] = result.x
            else:
                if "x" not in file:
                    file.create_dataset("x", (len(contents.items), *result.x.shape), result.x.dtype)
                file["x"][index] = result.x
        if "x" not in file:
            file.create_dataset("x", (len(contents.items), *contents.settings["signal_shape"]), np.float32)
        for index in missing:
            file["x"][index] = np.nan

        statuses, messages = [each.status for each in summaries], [each.message for each in summaries]
        noise_vars = [each.noise_var for each in summaries]
        file["noise_var"] = np.array(noise_vars, float) if contents.is_batch else noise_vars[0]
        if contents.is_batch:
            file["item"] = np.array(contents.items, int)
            _write_column(file, "item_status", np.array(statuses, str))
            _write_column(file, "item_message", np.array(messages, str))
            _write_column(file, "item_notes", np.array(["\n".join(each.notes) for each in summaries], str))
        filled, table = [each.log for each in summaries if len(each.log["item"])], file.create_group("log")
        filled = filled or [as_columns([])]
        for name in filled[0]:
            _write_column(table, name, np.concatenate([log[name] for log in filled]))
        file.attrs["settings"] = json.dumps(contents.settings)
        file.attrs["message"] = next(filter(None, messages), "")
        file.attrs["notes"] = "\n".join(
            _named_notes(contents.items, summaries) if contents.is_batch else summaries[0].notes
        )
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["status"] = overall_status(statuses)


def _named_notes(items: Sequence[int], results: Sequence[Result]) -> list[str]:
    """Each different note once, after the items that it concerns."""
    concerned: dict[str, list[int]] = {}
    for item, result in zip(items, results, strict=True):
        for note in result.notes:
            concerned.setdefault(note, []).append(item)
    notes = [f"item{'s' * (len(some) > 1)} {_runs(some)}: {note}" for note, some in concerned.items()]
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
            check_version(version.text() if version.is_text else version.scalar(), FORMAT_VERSION)
            self.status = root.field("status").text()
            self.settings: dict[str, Any] = dict(json.loads(root.field("settings").text()))
            self.is_batch = root.get("item_status") is not None
            self.items: list[int] = root.get("item").read().tolist() if self.is_batch else [0]
            self.statuses: list[str] = self._column("item_status").tolist() if self.is_batch else [self.status]
            message, notes = (root.field(name).text() for name in ("message", "notes"))
            self.messages: list[str] = self._column("item_message").tolist() if self.is_batch else [message]
            self.notes = tuple(notes.splitlines())
            self.noise_vars: list[float] = root.get("noise_var").read().ravel().tolist()

    def __enter__(self) -> "ResultFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def _column(self, name: str, group: Any = None) -> Array:
        values = (group or self._root).get(name).read()
        return np.array([value.decode() for value in values], str) if values.dtype.kind == "O" else values

    @cached_property
    def log(self) -> dict[str, Array]:
        with blaming(self.path):
            table = self._root.group("log")
            if table is None:
                raise InputError("/log is missing")
            names = [*as_columns([]), *(name for name in table.names() if name not in as_columns([]))]
            return {name: self._column(name, table) for name in names}

    @cached_property
    def space(self) -> Space:
        shape, axes, spacing = (self.settings.get(name) for name in ("signal_shape", "axes", "spacing"))
        with blaming(self.path):
            guessed = Space.of(tuple(shape or ()))
            return Space(guessed.shape, tuple(axes or guessed.axes), tuple(spacing) if spacing else None)

    @cached_property
    def _item_notes(self) -> list[tuple[str, ...]]:
        if self._root.get("item_notes") is None:  # one item, or format version 1
            return [self.notes] * len(self.items)
        return [tuple(text.splitlines()) for text in self._column("item_notes")]

    def position(self, item: int) -> int:
        if item not in self.items:
            held = f"items {self.items[0]} to {self.items[-1]}" if self.items else "no items"
            raise InputError(f"--item is {item}, but {self.path} holds {held}")
        return self.items.index(item)

    def result(self, position: int = 0) -> Result:
        """The item at this position in the file."""
        with blaming(self.path):
            x = self._root.field("x").numbers(position if self.is_batch else None)
        rows = slice(*np.searchsorted(self.log["item"], [self.items[position], self.items[position] + 1]))
        log = {name: column[rows] for name, column in self.log.items()}
        return Result(
            x,
            self.statuses[position],
            self.noise_vars[position],
            log,
            self.messages[position],
            self._item_notes[position],
        )
