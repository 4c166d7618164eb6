"""Every kind of measurement. Each module's INSTRUMENT is imported only when it is needed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vamp_recon.instruments.base import Instrument

# What /operator/kind may be. `import` offers a source to each in this order.
KINDS = {
    "matrix": "generic.matrix",
    "transform": "generic.transform",
    "mri": "mri.cartesian",
    "nufft": "mri.non_cartesian",
    "radon": "ct.parallel",
    "fan": "ct.fan",
    "cone": "ct.cone",
    "convolution": "microscopy.convolution",
    "mask": "generic.mask",
}


def instrument_of(kind: str | None) -> "Instrument":
    """The kind `user` is for --operator, and None for a subclass of Operator, of which nothing is known."""
    from vamp_recon.instruments.base import Instrument

    module = (KINDS | {"user": "generic.user"}).get(kind or "")
    return import_module(f"vamp_recon.instruments.{module}").INSTRUMENT if module else Instrument()
