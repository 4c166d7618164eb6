"""`vamp-recon calibrate`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import config, options
from vamp_recon.cli.console import Meter, say, show_json
from vamp_recon.errors import InputError

_RULES = ("least-time", "quarter-slope")


@click.command("calibrate")
@click.argument("problem", type=options.FILE)
@click.argument("images", type=options.FILE, nargs=-1, required=True)
@options.output("JSON schedule")
@click.option("--rule", type=click.Choice(_RULES), default=_RULES[0], show_default=True)
@config.option
@options.algorithm
@options.reading
@options.json_flag
def command(problem: Path, images: tuple[Path, ...], output: Path, force: bool, rule: str, **given: Any) -> None:
    """Find a ladder's switch points for PROBLEM's size, sampling and noise, by training on IMAGES."""
    import sys
    from contextlib import redirect_stdout

    from vamp_recon import threads
    from vamp_recon.containers.images import read_training_signal
    from vamp_recon.containers.inputs import Inputs
    from vamp_recon.containers.output import check_target
    from vamp_recon.denoisers.registry import make_denoiser
    from vamp_recon.evolution.calibration import train
    from vamp_recon.evolution.channel import channel_of
    from vamp_recon.files.problem_file import ProblemFile
    from vamp_recon.files.schedule import write_schedule
    from vamp_recon.instruments.prepare import Preparer
    from vamp_recon.jobs.settling import settle, with_ladder
    from vamp_recon.recon.model import ModelMaker

    with (
        redirect_stdout(sys.stderr),
        threads.budget(options.thread_count(given)),
        ProblemFile(problem, options.read_options(given)) as file,
    ):
        check_target(output, force, file.inputs | Inputs([*images, *config.files()]))
        settings = settle(with_ladder(options.settings(given), file), file, None)
        ladder = [make_denoiser(choice, file.space) for choice in settings.denoisers or ()]
        if len(ladder) < 2:
            raise InputError("--denoisers must name a ladder of two or more to calibrate")
        signals = [read_training_signal(path, file.signal_shape) for path in images]
        model = ModelMaker(settings)(Preparer(settings)(file.problem()))
        channel = channel_of(model, settings.algorithm)
        with Meter("table", len(signals) * len(ladder)) as meter:
            training = train(model, channel, ladder, signals, settings.seed, meter.advance)
    rules = dict(zip(_RULES, (training.least_time_rule(), training.quarter_slope_rule()), strict=True))
    plans = rules | {"last-rung-alone": [0] * (len(ladder) - 1)}
    details = {
        "switch_at": rules[rule],
        "rule": rule,
        "signal_shape": file.signal_shape,
        "sampling": channel.measurements / channel.spectrum.size,
        "noise_var": channel.noise_var * model.noise_unit,
        "seconds_an_iteration": training.costs,
        "predicted": {name: {"switch_at": plan, "seconds": training.seconds(plan)} for name, plan in plans.items()},
    }
    write_schedule(output, settings, details, force)
    for name, plan in plans.items():
        say(f"{name}: switch at {plan}; predicted to come within 0.2 dB of the end in {training.seconds(plan):.3g} s")
    say(f"Wrote {output}, by the {rule} rule")
    if given["as_json"]:
        show_json(details)
