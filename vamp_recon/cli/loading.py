"""Settle the settings for a problem file, as `run`, `predict` and `calibrate` all must."""

from dataclasses import replace
from pathlib import Path

from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.files.schedule import read_schedule
from vamp_recon.jobs.job import resolved
from vamp_recon.settings import Settings


def settle(settings: Settings, file: ProblemFile, schedule: Path | None) -> Settings:
    """Fill in the defaults and the schedule, and refuse a denoiser that cannot serve, before any work is done."""
    settings = resolved(settings, file)
    for choice in settings.denoisers or ():
        make_denoiser(choice, file.signal_shape)
    return settings if schedule is None else replace(settings, switch_at=read_schedule(schedule, settings))
