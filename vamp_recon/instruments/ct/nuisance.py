"""What CT's nuisance parameters share."""

from abc import ABC

from vamp_recon.instruments.ct.sinogram import shows_faults
from vamp_recon.operators.misaligned import scanner_of
from vamp_recon.recon.fitting.nuisance import Fit, Nuisance
from vamp_recon.recon.scan import Scan


class OnSinograms(Nuisance, ABC):
    def applies(self, scan: Scan) -> bool:
        return scan.y.dtype.kind != "c" and shows_faults(scanner_of(scan.operator).as_stack(scan.y))


def by_view(fit: Fit) -> tuple[int, ...]:
    """The axes of y to sum over, for one value a view."""
    return tuple(axis for axis in range(fit.residual.ndim) if axis != scanner_of(fit.scan.operator).view_axis)
