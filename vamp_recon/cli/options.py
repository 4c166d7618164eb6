"""Options that several commands share, and their sources: the command line, then VAMP_RECON_*, then --config."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from vamp_recon import memory, threads
from vamp_recon.errors import InputError
from vamp_recon.settings import ALGORITHMS, Settings
from vamp_recon.user_code import names_code

if TYPE_CHECKING:
    from vamp_recon.files.problem_file import ReadOptions

Decorator = Callable[[Any], Any]
FILE = click.Path(path_type=Path, dir_okay=False)
_ONLY_TYPED = "code is only ever named on the command line"


class Finite(click.FloatRange):
    """click.FloatRange lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        return NUMBER.convert(super().convert(value, param, ctx), param, ctx)


class _Number(click.ParamType):
    name = "float"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := click.FLOAT.convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return float(number)


NUMBER = _Number()  # any that is finite


class Several(click.ParamType):
    """Values of one type, separated by commas."""

    def __init__(self, each: click.ParamType, name: str) -> None:
        self._each, self.name = each, name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        parts = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(self._each.convert(str(part).strip(), param, ctx) for part in parts)


SHAPE = Several(click.IntRange(min=1), "N[,N...]")


def option(*names: str, **details: Any) -> Decorator:
    """An option that VAMP_RECON_<NAME> can also set."""
    long_name = next(name for name in names if name.startswith("--"))
    return click.option(*names, envvar=f"VAMP_RECON_{long_name[2:].upper().replace('-', '_')}", **details)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def output(what: str) -> Decorator:
    return together(
        click.option("-o", "--output", type=FILE, required=True, help=f"The {what} to write."),
        option("--force", is_flag=True, help="Replace the output if it exists."),
    )


json_flag = option("--json", "as_json", is_flag=True, help="Print one JSON summary on stdout.")
seed = option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Seeds every random draw.  [default: 0]")
links = option("--follow-links", is_flag=True, help="Follow HDF5 links to files outside the input's folder.")
reading = together(
    click.option("--operator", metavar="MODULE:FACTORY", help="Your own operator, made from the /operator fields."),
    option("--column-major", is_flag=True, help="The file is from Julia or MATLAB's h5write: reverse its axes."),
    links,
    option("--max-memory", metavar="SIZE", help="Stream a matrix larger than this.  [default: by the job's limit]"),
)
algorithm = together(
    option("--algorithm", type=click.Choice(ALGORITHMS), default=ALGORITHMS[0], show_default=True,
           help="cg-vamp is plug-and-play Douglas-Rachford for scanners; linear is SENSE, FBP, FDK or Tikhonov."),
    option("--denoisers", type=Several(click.STRING, "A[,B...]"),
           help="The prior, or several with the cheapest first: ridge, smooth, bg, gm, spike-slab, peaks, tv, l1wav, "
                "bm3d-fast, bm3d, bm4d-fast, bm4d, bm4d-series, bm3d-ref, rl or module:function. A name may end in "
                "+dark, +phase or +time.  [default: whichever predicts the data best]"),
    option("--strength", type=float, default=1.0, metavar="S",
           help="Regularise more or less: it scales the denoiser's σ.  [default: 1]"),
    option("--cg-drop", type=float, metavar="C", help="Use the paper's auto-tuned CG, with this variance drop."),
    option("--cg-max-iter", type=int, help="Cap on the CG steps in one iteration."),
    option("--max-iter", type=int, default=Settings.max_iter, show_default=True, help="Cap on iterations."),
    option("--tol", type=float, help="Stop when an iteration's squared change is this share of the estimate's error; "
           "0 runs --max-iter iterations."),
    option("--noise-var", type=float, help="E|w|², in place of the file's. With neither, it is estimated."),
    option("--schedule", type=FILE, help="Switch points from `calibrate`."),
    option("--switch-at", type=Several(click.INT, "I[,J...]"), help="When each later denoiser takes over."),
    option("--corrections", type=Several(click.STRING, "auto|none|A[,B...]"), default="auto", show_default=True,
           help="Which of the instrument's corrections may be applied, and which parameters fitted."),
    seed,
    option("--threads", type=click.IntRange(1, 4096),
           help="How many threads to use.  [default: the CPUs that the process may use]"),
)  # fmt: skip


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)) or not int(match[1]) < int(match[2]) <= 10**6:
        raise click.BadParameter(f"{text!r} must be I/N, with I from 0 to N − 1.")
    return int(match[1]), int(match[2])


running = together(
    algorithm,
    option(
        "--candidates",
        type=Several(click.STRING, "A[,B...]"),
        help="Further priors, such as your own module:function. One is used only if it predicts the data best.",
    ),
    option(
        "--holdout", type=float, default=0.0, metavar="F", help="Keep this share of y aside, and log holdout_error."
    ),
    option("--error-map", is_flag=True, help="Also write /x_error, the expected size of each value's error."),
    option("--save-maps", is_flag=True, help="Also write the coil maps in use, as /maps."),
    reading,
    option(
        "--slab",
        type=click.IntRange(min=1),
        metavar="N",
        help="Solve a volume in overlapping slabs that keep N planes each.",
    ),
    option("--shard", metavar="I/N", callback=_shard, help="Run only part I of N of a batch, counting from 0."),
    option(
        "--workers", type=click.IntRange(1, 4096), default=1, help="Processes for a batch, which share the threads."
    ),
    option("--scheduler", metavar="ADDRESS", help="Send the items to this Dask scheduler."),
    option("--resume", is_flag=True, help="Carry on from the checkpoint, if there is one."),
    option(
        "--save-every", type=Finite(min=0), default=20.0, metavar="SECONDS", help="Between checkpoints.  [default: 20]"
    ),
    option("--log-jsonl", type=FILE, help="Append each row of the log to this file, as a line of JSON."),
    json_flag,
)


def _was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def read_options(given: dict[str, Any], processes: int | None = 1) -> "ReadOptions":
    from vamp_recon.files.problem_file import ReadOptions, default_max_memory

    if (given["operator"] or os.environ.get("VAMP_RECON_OPERATOR")) and not _was_typed("operator"):
        raise InputError(
            f"an operator is named in a config, a result or the environment, but {_ONLY_TYPED}: type --operator"
        )
    limit = (
        memory.parse_size(given["max_memory"]) if given["max_memory"] else processes and default_max_memory(processes)
    )
    return ReadOptions(
        given["operator"], given["column_major"], given["follow_links"], limit, given.get("slab"), whole=False
    )


def _priors(given: dict[str, Any], option_name: str) -> tuple[str, ...] | None:
    names = given.get(option_name) or ()
    code = [name for name in names if names_code(name)]
    if code and not _was_typed(option_name):
        raise InputError(
            f"{code[0]} is named in a config, a result or the environment, but {_ONLY_TYPED}: type --{option_name}"
        )
    return tuple(name if name in code else name.lower() for name in names) or None


def settings(given: dict[str, Any]) -> Settings:
    values = {name: given[name] for name in Settings.__dataclass_fields__ if name in given}
    values |= {name: _priors(given, name) for name in ("denoisers", "candidates")}
    values["corrections"] = tuple(name.lower() for name in given["corrections"])
    return Settings(**values)


def thread_count(given: dict[str, Any]) -> int:
    count: int = given["threads"] or threads.available()
    return count


def bound_libraries(count: int) -> None:
    """Bound the libraries that users' own code may yet load, in this process and in its workers."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = str(count)
