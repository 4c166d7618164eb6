"""A sample of one material, in air. Knowing that fills a missing wedge, and shows how the beam hardens."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.denoisers.constraints import SOLID, material_level
from vamp_recon.instruments.ct.nuisance import OnSinograms
from vamp_recon.operators.misaligned import scanner_of
from vamp_recon.priors.catalogue import TV
from vamp_recon.recon.fitting.nuisance import Fit, RigidPrior
from vamp_recon.recon.scan import Scan

_END_SHARE = 40  # one view in so many, at either end


class Material(OnSinograms, RigidPrior):
    """Its attenuation."""

    correction, field, prior = "solid", "material", TV.toggled(SOLID)

    def applies(self, scan: Scan) -> bool:
        return super().applies(scan) and scan.traits.has_wedge

    def posed(self, scan: Scan) -> Scan:
        """Views from inside the range say nothing of what lies outside it, so those at its ends are held out."""
        scanner = scanner_of(scan.operator)
        order = scanner.wedge_order()
        assert order is not None
        ends, is_held = len(order) // _END_SHARE + 1, np.zeros(len(order), bool)
        is_held[order[:ends]] = is_held[order[-ends:]] = True
        held = scanner.from_stack(is_held[None, :, None])
        # A preconditioner would start the wedge off with false detail.
        return replace(scan, traits=replace(scan.traits, validation_mask=held, shift_invariant=False))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        return np.array(material_level(fit.signal) * fit.scan.unit), fit.signal

    def note(self, scan: Scan, values: Array) -> str:
        return f"took the sample to be of one material, of {values:.3g}, as that predicts the end views best"
