"""The files that a job, or an earlier one that it builds on, has read. No output may replace one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

Mark = tuple[int, int]  # a file's size, and when it was last written


def _mark(path: Path) -> Mark:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Inputs:
    """Each is known by its place, and by its name and mark, which still hold once it or its record has been moved."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._marks: dict[Path, Mark | None] = {path.resolve(): None for path in paths}
        for path in self._marks:
            with suppress(OSError):
                self._marks[path] = _mark(path)

    def __or__(self, other: "Inputs") -> "Inputs":
        both = Inputs()
        both._marks = other._marks | self._marks
        return both

    def record(self, holder: Path) -> dict[str, Any]:
        """To be kept as JSON in the file `holder`."""
        folder = holder.resolve().parent
        return {os.path.relpath(path, folder): list(mark) for path, mark in self._marks.items() if mark}

    @classmethod
    def recalled(cls, record: dict[str, Any], holder: Path) -> "Inputs":
        inputs, folder = cls(), holder.resolve().parent
        inputs._marks = {Path(os.path.normpath(folder / name)): tuple(mark) for name, mark in dict(record).items()}
        return inputs

    @cached_property
    def _identities(self) -> set[object]:
        identities: set[object] = {(path.name, mark) for path, mark in self._marks.items()}
        for path in self._marks:
            with suppress(OSError):
                identities.add(((status := path.stat()).st_dev, status.st_ino))
        return identities

    def __contains__(self, path: Path) -> bool:
        if not path.exists():
            return False
        status = path.stat()
        return not self._identities.isdisjoint([(status.st_dev, status.st_ino), (path.resolve().name, _mark(path))])
