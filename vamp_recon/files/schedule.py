"""Schedule files: the switch points that `calibrate` found for a ladder."""

import json
from pathlib import Path
from typing import Any

from vamp_recon.containers.output import publishing
from vamp_recon.containers.source import blaming
from vamp_recon.errors import InputError
from vamp_recon.files.versions import check_version
from vamp_recon.settings import Settings

FORMAT_VERSION = 1


def write_schedule(path: Path, settings: Settings, details: dict[str, Any], force: bool) -> None:
    schedule = {"format_version": FORMAT_VERSION, "algorithm": settings.algorithm, "denoisers": settings.denoisers}
    with publishing(path, force) as temporary:
        temporary.write_text(json.dumps(schedule | details, indent=2) + "\n")


def read_schedule(path: Path, settings: Settings) -> tuple[int, ...]:
    """The switch points. The schedule's denoisers are only compared with the run's, and never loaded."""
    try:
        schedule = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as a JSON schedule ({error})") from error
    with blaming(path):
        check_version(schedule.get("format_version"), FORMAT_VERSION)
    for name, wanted in ("denoisers", list(settings.denoisers or ())), ("algorithm", settings.algorithm):
        if schedule.get(name) != wanted:
            raise InputError(
                f"{path}: the schedule was made for {name} {schedule.get(name)}, but this run's ladder has {wanted}; "
                f"pass the same --{name}, or calibrate again"
            )
    points = schedule.get("switch_at")
    if not isinstance(points, list) or not all(type(point) is int for point in points):
        raise InputError(f"{path}: switch_at must be a list of iteration numbers")
    return tuple(points)
