"""The priors for an MRI scan, whose image has an empty background and a smooth phase."""

from dataclasses import replace

from vamp_recon.denoisers.constraints import DARK, PHASE
from vamp_recon.priors.catalogue import RIDGE, SMOOTH, TV, around, patch_priors, screened, usual_lineup
from vamp_recon.recon.prior import Lineup
from vamp_recon.recon.survey import Survey

_MIRRORED = 1.5  # the odds against it: the held-out edge says little of the side beyond


def lineup(survey: Survey) -> Lineup:
    if not (survey.model.held_out and survey.model.is_image):  # only held-out lines show a constraint's worth
        return usual_lineup(survey)
    if not survey.scan.is_complex:
        return replace(usual_lineup(survey), constraints=(DARK,))
    patches = [prior.toggled(DARK) for prior in patch_priors(survey.model.system.space)]
    if survey.scan.traits.is_one_sided and survey.is_smooth:
        # From a cold start, a smooth phase fills the missing side. Where the phase is rough, that invents detail.
        mirrored = replace(patches[0].toggled(PHASE), starts_cold=True, odds=_MIRRORED)
        gentle = (replace(prior, reheats=False) for prior in (patches[0], patches[0].toggled(PHASE)))
        return Lineup((SMOOTH, RIDGE, mirrored, TV, *gentle))
    # Total variation is no quick first stage here, since the linear step is the slow part.
    return Lineup(around(survey, *patches, *screened(TV)), constraints=(PHASE, DARK))
