"""What a job's result depends on beyond its settings: the input's bytes, and what the user's own code does."""

import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array, float_type, gaussian
from vamp_recon.denoisers.base import Level
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.settings import Settings
from vamp_recon.user_code import load_function, names_code

_PROBE_SIGMA = 0.1


class Changed(InputError):
    """The input, or the user's code, is no longer what the job started with."""


@dataclass(frozen=True)
class Identity:
    input_digest: str
    stamps: list[tuple[int, ...]]
    code_digest: str | None


def _summary(values: Array) -> str:
    """Sums of squares, in few enough digits that another type of CPU gives the same."""
    rng, squares = np.random.default_rng(1), abs(values.ravel().astype(complex)) ** 2
    return " ".join(f"{rng.random(squares.size) ** 8 @ squares:.4e}" for _ in range(3))


def _own_denoisers(settings: Settings) -> list[str]:
    return [name for name in settings.named_priors if isinstance(name, str) and names_code(name)]


def code_files(settings: Settings, factory: str | None) -> list[Path]:
    """The source files of the user's own operator and denoisers."""
    modules = (inspect.getmodule(load_function(name)) for name in (*filter(None, [factory]), *_own_denoisers(settings)))
    return [Path(source) for module in modules if (source := getattr(module, "__file__", None))]


def code_digest(file: ProblemFile, settings: Settings, factory: str | None) -> str | None:
    """Of the code's source files, and of what it makes of a fixed input, since it may read weights from elsewhere."""
    if not ((denoisers := _own_denoisers(settings)) or factory):
        return None
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in code_files(settings, factory)))
    rng, space = np.random.default_rng(0), file.space
    ramp = np.linspace(0, 1, space.size).reshape(space.shape)
    probe = ramp * (rng.random(space.shape) < ramp) + _PROBE_SIGMA * gaussian(rng, space.shape, float)
    for name in denoisers:
        digest.update(_summary(make_denoiser(name, space).tune(probe, Level(_PROBE_SIGMA**2))(probe) - probe).encode())
    if factory:
        operator = file.problem(ignore_y=True).operator
        digest.update(
            _summary(operator.forward(probe.astype(float_type(operator.single, operator.is_complex)))).encode()
        )
    return digest.hexdigest()


def identify(file: ProblemFile, settings: Settings, factory: str | None) -> Identity:
    stamps, digest = file.source.stamps(), file.source.digest()
    if stamps[0] != file.opened_as or stamps != file.source.stamps():
        raise Changed(f"{file.path} changed while it was being read; run again once it is whole")
    return Identity(digest, stamps, code_digest(file, settings, factory))


class InputWatch:
    """Notices an input that is written to or replaced. It is hashed again only if its stamps have changed."""

    def __init__(self, file: ProblemFile, identity: Identity) -> None:
        self._file, self._digest, self._stamps = file, identity.input_digest, identity.stamps

    def check(self) -> None:
        source = self._file.source
        try:
            stamps = source.stamps()
            is_same = stamps == self._stamps or source.digest() == self._digest
        except OSError:
            is_same = False
        if not is_same:
            raise Changed(f"{self._file.path} was changed or removed while the job ran; put it back and add --resume")
        self._stamps = stamps
