"""A run's exports. All are checked before the solve, and written after it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from vamp_recon.containers.inputs import Inputs
from vamp_recon.errors import InputError
from vamp_recon.files.export import Export
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.export.selection import Selection
from vamp_recon.files.result_file import ResultFile


class Exports:
    def __init__(self, paths: Sequence[Path], outline: Outline, other_outputs: Sequence[Path], force: bool) -> None:
        self._exports, self._force = [Export(path, outline) for path in paths], force
        self._own: set[Path] = set()
        outputs = [*other_outputs, *(each for export in self._exports for each in export.targets)]
        if twice := [path for path, count in Counter(map(Path.resolve, outputs)).items() if count > 1]:
            raise InputError(f"--export, -o and --log-jsonl must name different files, but two would write {twice[0]}")

    def check(self, inputs: Inputs, earlier: ResultFile | None) -> None:
        """Without --force, only what was exported from the `earlier` result of this very job may be replaced."""
        for export in self._exports:
            if earlier and not self._force:
                self._own |= export.written_from(earlier)
            export.check(self._force, inputs, self._own)

    def write(self, result: Path, is_new: bool) -> Iterator[Path]:
        """Yields each name once it is written."""
        for export in self._exports:
            if is_new or not self._own.issuperset(export.targets):
                with ResultFile(result) as file:
                    export.write(Selection(file), self._force, self._own)
                yield export.path
