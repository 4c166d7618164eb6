"""The entry point, and the exit statuses."""

import gc
import os
import signal
import sys
from importlib import import_module

import click

from vamp_recon import __version__, memory
from vamp_recon.cli.console import say
from vamp_recon.errors import InputError, Interrupted, OutputError

BAD_INPUT, ITERATION_FAILED, NOT_WRITTEN, STOPPED, INTERRUPTED = 2, 3, 74, 75, 130
_COMMANDS = ("run", "check", "simulate", "import", "export", "merge", "predict", "calibrate", "plot")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"vamp_recon.cli.{cmd_name.replace('import', 'import_')}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="vamp-recon")
def cli() -> None:
    """Recover a signal or image x from measurements y = A x + w, with nothing to tune."""
    memory.require_address_space("vamp-recon", memory.LIBRARY_BYTES, 1)


def _die_tidily(number: int, _: object) -> None:
    from vamp_recon.containers.output import remove_unfinished

    remove_unfinished()
    if number == signal.SIGINT:
        os._exit(INTERRUPTED)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main() -> None:
    # Ctrl-C too, since a KeyboardInterrupt that is raised in a finaliser is dropped.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _die_tidily)
    # BLAS would start a thread for every core as it loads. `threads.budget` raises this where that helps.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Importing numba makes many objects that are never garbage, and collecting would walk them again and again.
    gc.set_threshold(50_000)
    try:
        status = cli.main(prog_name="vamp-recon", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = BAD_INPUT
    except click.Abort:
        status = INTERRUPTED
    except (InputError, OutputError) as error:
        say(f"Error: {error}")
        status = BAD_INPUT if isinstance(error, InputError) else NOT_WRITTEN
    except Interrupted as error:
        say(f"Stopped: {error}")
        status = STOPPED
    except MemoryError:
        say("Error: the problem needs more memory than this job may use; raise the limit, or lower --max-memory")
        status = BAD_INPUT
    gc.freeze()
    sys.exit(status)
