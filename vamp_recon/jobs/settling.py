"""Settle the settings for a problem file, as `run`, `predict` and `calibrate` all must."""

from dataclasses import replace
from pathlib import Path

from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.files.schedule import read_schedule
from vamp_recon.instruments.prepare import allowed_corrections
from vamp_recon.recon.plan import IMAGE_LADDER, SPARSE_LADDER, default_ladder, stopping_rule
from vamp_recon.recon.problem import Problem
from vamp_recon.settings import Settings


def ladder_for(file: ProblemFile, example: Problem | None = None) -> tuple[str, ...]:
    """One default for the whole file, which for 1-D signals its first item decides."""
    if file.space.is_image:
        return IMAGE_LADDER
    try:
        return default_ladder(example or file.problem())
    except InputError:  # reported when that item runs
        return SPARSE_LADDER


def settle(settings: Settings, file: ProblemFile, schedule: Path | None, example: Problem | None = None) -> Settings:
    """Fill in the defaults and the schedule, and refuse a denoiser that cannot serve, before any work is done."""
    denoisers = settings.denoisers or ladder_for(file, example)
    for choice in denoisers:
        make_denoiser(choice, file.space)
    allowed_corrections(file.kind, settings.corrections)
    tol = stopping_rule(file.space).tolerance if settings.tol is None else settings.tol
    settings = replace(settings, denoisers=denoisers, tol=tol)
    return settings if schedule is None else replace(settings, switch_at=read_schedule(schedule, settings))
