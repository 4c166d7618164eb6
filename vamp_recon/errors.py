"""The failures that users are told about. Anything else that is raised is a bug."""

from typing import Any


class InputError(ValueError):
    """Bad usage or input. The message names the field and the fix."""


class OutputError(OSError):
    """A file could not be written. Whatever stood at its name is untouched."""


class Interrupted(RuntimeError):
    """Something outside the job stopped it. Its work is saved for --resume."""


def listed(places: Any, most: int = 8) -> str:
    """The first few of these indices, for a note."""
    return ", ".join(map(str, places[:most])) + ", ..." * (len(places) > most)
