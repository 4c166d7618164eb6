"""How to reconstruct. This module imports nothing heavy, so that the command line starts at once."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

from vamp_recon.errors import InputError

ALGORITHMS = ("cg-vamp", "multid-amp", "linear")


@dataclass(frozen=True)
class Settings:
    """The options of `vamp-recon run` that shape the result. None leaves the choice to the solver."""

    algorithm: str = "cg-vamp"
    denoisers: tuple[str | Callable[..., Any], ...] | None = None
    cg_drop: float | None = None
    cg_max_iter: int | None = None
    max_iter: int = 500
    tol: float | None = None
    noise_var: float | None = None
    holdout: float = 0.0
    switch_at: tuple[int, ...] | None = None
    seed: int = 0
    corrections: tuple[str, ...] = ("auto",)
    strength: float = 1.0
    error_map: bool = False
    save_maps: bool = False
    candidates: tuple[str | Callable[..., Any], ...] | None = None

    def __post_init__(self) -> None:
        # Every comparison is one that NaN fails.
        rules = {
            "algorithm": (self.algorithm in ALGORITHMS, ", ".join(ALGORITHMS)),
            "denoisers": (self.denoisers is None or len(self.denoisers) > 0, "at least one name"),
            "candidates": (isinstance(self.candidates, tuple | list | None), "a list of names or functions"),
            "cg_drop": (self.cg_drop is None or 0 < self.cg_drop < 1, "between 0 and 1"),
            "cg_max_iter": (self.cg_max_iter is None or self.cg_max_iter >= 1, "at least 1"),
            "max_iter": (self.max_iter >= 1, "at least 1"),
            "tol": (self.tol is None or 0 <= self.tol < inf, "a finite number, at least 0"),
            "noise_var": (self.noise_var is None or 0 <= self.noise_var < inf, "a finite number, at least 0"),
            "holdout": (0 <= self.holdout <= 0.5, "from 0 to 0.5"),
            "corrections": (not isinstance(self.corrections, str) and len(self.corrections) > 0, "a list of names"),
            "strength": (0.01 <= self.strength <= 100, "from 0.01 to 100"),
            "seed": (0 <= self.seed < 2**63, "from 0 to 2⁶³ − 1"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise InputError(f"--{name.replace('_', '-')} is {getattr(self, name)}, but must be {wanted}")
        if self.switch_at is not None:
            points, later = list(self.switch_at), len(self.denoisers) - 1 if self.denoisers else len(self.switch_at)
            if len(points) != later or points != sorted(points) or min(points, default=0) < 0:
                raise InputError(f"switch_at is {points}, but must be {later} iteration number(s), rising from 0")
        if self.algorithm != "cg-vamp" and self.cg_drop is not None:
            raise InputError(f"--cg-drop belongs to --algorithm cg-vamp, not to {self.algorithm}")
        if self.candidates and (self.denoisers or self.is_plain):
            raise InputError(
                "--candidates joins the default choice of prior, so it cannot go with --denoisers, --cg-drop, "
                "a schedule or another --algorithm"
            )
        sampled = [each for each in self.named_priors if isinstance(each, str) and each.startswith("spike-slab")]
        if any(each.startswith("spike-slab+") for each in sampled) or (
            "spike-slab" in sampled and len(self.denoisers or ()) > 1
        ):
            raise InputError("spike-slab is no denoiser, so it takes no constraint and joins no ladder; use bg")
        if self.algorithm == "linear" and self.denoisers not in (None, ("ridge",), ("smooth",)):
            raise InputError("--algorithm linear takes no --denoisers but ridge or smooth")

    @property
    def is_plain(self) -> bool:
        """Whether one of the papers' algorithms or schedules is to be run as it is, with no choice of prior."""
        return self.algorithm != "cg-vamp" or bool(self.cg_drop) or self.switch_at is not None

    @property
    def named_priors(self) -> tuple[str | Callable[..., Any], ...]:
        return self.denoisers or self.candidates or ()
