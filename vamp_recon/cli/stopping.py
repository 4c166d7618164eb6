"""Stop a job on SIGTERM, SIGUSR1 or Ctrl-C."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from vamp_recon.cli.main import INTERRUPTED, STOPPED
from vamp_recon.containers.output import remove_unfinished
from vamp_recon.jobs.executors import STOP_SIGNALS


class Stopper:
    """On a signal: calls `save`, if it is set, and leaves at once.

    Raising an exception instead could land inside HDF5 or the compiler. Leaving is safe at any moment,
    because no file is ever written under its final name.
    """

    def __init__(self) -> None:
        self.save: Callable[[], None] | None = None
        for number in STOP_SIGNALS:
            signal.signal(number, self._stop)

    def finish(self) -> None:
        """From here on a signal changes nothing."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _stop(self, number: int, _: object) -> None:
        self.finish()
        try:
            if self.save:
                self.save()
            for child in multiprocessing.active_children():
                child.kill()
            remove_unfinished()
            with suppress(OSError):
                os.write(2, f"\nStopped by {signal.Signals(number).name}. Add --resume to carry on.\n".encode())
        finally:
            os._exit(INTERRUPTED if number == signal.SIGINT else STOPPED)
