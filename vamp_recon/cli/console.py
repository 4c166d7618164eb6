"""Messages and progress on stderr, and summaries on stdout. A closed pipe silences them and stops nothing."""

import json
import math
import os
import sys
import time
from typing import Any, TextIO

_LINE_SECONDS = 30


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(f"{text}\n")
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    _write(sys.stderr, text)


def show(text: str) -> None:
    _write(sys.stdout, text)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(value: dict[str, Any]) -> None:
    show(json.dumps(_finite(value)))


class Meter:
    """A progress bar on a terminal; elsewhere, a plain line now and then."""

    def __init__(self, unit: str, total: int | None = None, done: int = 0) -> None:
        self._unit, self._total, self._done, self._last_line = unit, total, done, time.monotonic()
        self._bar = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, unit=f" {unit}s", leave=False, dynamic_ncols=True)

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, detail: str = "", done: int | None = None) -> None:
        self._done = self._done + 1 if done is None else done
        if self._bar is not None:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(self._done - self._bar.n)
        elif time.monotonic() - self._last_line >= _LINE_SECONDS:
            self._last_line = time.monotonic()
            say(f"{self._done}{f' of {self._total}' if self._total else ''} {self._unit}s done. {detail}".rstrip())
