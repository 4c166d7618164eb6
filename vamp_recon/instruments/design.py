"""What `simulate` asks of an instrument."""

import math
from dataclasses import dataclass

from vamp_recon.arrays import Shape
from vamp_recon.errors import InputError


@dataclass(frozen=True)
class Design:
    """An instrument's settings. Each kind reads those that concern it."""

    shape: Shape
    sampling: float
    condition: float = 1.0
    coils: int = 8
    boundary: str = "periodic"
    seed: int = 0
    is_series: bool = False  # the first axis is time

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count(self, whole: float) -> int:
        return max(1, round(self.sampling * whole))

    def plane(self) -> Shape:
        if len(self.shape) != 2:
            raise InputError(f"this kind measures a 2-D grey image, but the signal has shape {self.shape}")
        return self.shape
