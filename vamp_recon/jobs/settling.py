"""Settle the settings for a problem file, as `run`, `predict` and `calibrate` all must."""

from dataclasses import replace
from pathlib import Path

from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.files.schedule import read_schedule
from vamp_recon.instruments.prepare import Preparer, allowed_corrections
from vamp_recon.priors.catalogue import default_ladder
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.survey import looks_smooth
from vamp_recon.settings import Settings


def with_ladder(settings: Settings, file: ProblemFile, example: Problem | None = None) -> Settings:
    """For a schedule or a prediction, which need their denoisers before any is tried."""
    if settings.denoisers:
        return settings
    is_smooth = file.space.is_image or looks_smooth(ModelMaker(settings)(Preparer(settings)(example or file.problem())))
    return replace(settings, denoisers=default_ladder(file.space, is_smooth))


def settle(settings: Settings, file: ProblemFile, schedule: Path | None) -> Settings:
    """Fill in the schedule, and refuse a denoiser that cannot serve, before any work is done."""
    allowed_corrections(file.kind, settings.corrections)
    if schedule is not None or settings.switch_at is not None:
        settings = with_ladder(settings, file)
    for choice in settings.named_priors:
        try:
            make_denoiser(choice, file.space)
        except InputError as error:
            raise (
                InputError(str(error).replace("--denoisers", "--candidates")) if settings.candidates else error
            ) from None
    return settings if schedule is None else replace(settings, switch_at=read_schedule(schedule, settings))
