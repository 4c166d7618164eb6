"""What the three CT kinds share: their fields, their traits, and their noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.denoisers.constraints import DARK
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Instrument, Simulation
from vamp_recon.instruments.ct import corrections, noise
from vamp_recon.instruments.ct.angles import radians
from vamp_recon.instruments.ct.filtered import filtered_back_projection
from vamp_recon.instruments.ct.slips import CAUSES, slips
from vamp_recon.instruments.reading import Context, Reading
from vamp_recon.instruments.unexplained import Outliers
from vamp_recon.operators.tomograph import Tomograph
from vamp_recon.priors.catalogue import usual_lineup
from vamp_recon.recon.fitting.nuisance import Nuisance
from vamp_recon.recon.likelihood import Transmission
from vamp_recon.recon.prior import Lineup
from vamp_recon.recon.problem import Photons
from vamp_recon.recon.scan import Scan, Traits
from vamp_recon.recon.survey import Survey

_VALIDATION_STEP = 10  # views


def orbit(context: Context, view_axis: int, layout: str) -> tuple[Array, float | None]:
    """The angles in radians, which /y must have as many of along this axis; and the axis's column."""
    group, y = context.fields, context.y
    unit = group.field("angle_unit", "; set it to degrees or radians").word()
    angles = radians(group.field("angles").vector(real=True), unit)
    if y.ndim < -view_axis or y.shape[view_axis] != len(angles):
        mend = "; swap its axes, or pass --column-major" if len(angles) in y.shape else ""
        raise InputError(f"/y has shape {y.shape}, but needs ({len(angles)}, {layout}) to match /operator/angles{mend}")
    centre = context.number("centre")
    return angles, context.number("center") if centre is None else centre


def distances(context: Context) -> tuple[float, float, float]:
    source, detector, pitch = (
        context.fields.field(name).scalar() for name in ("source_distance", "detector_distance", "pitch")
    )
    return source, detector, pitch


def _traits(scanner: Tomograph) -> Traits:
    ranks = np.argsort(np.argsort(scanner.angles % np.pi, kind="stable"))
    validation_mask = scanner.from_stack((ranks % _VALIDATION_STEP == _VALIDATION_STEP // 2)[None, :, None])
    return Traits(
        looks_random=False,
        causes=CAUSES,
        fresh_noise_in=partial(noise.fresh_noise_in, scanner),
        shift_invariant=True,
        has_wedge=scanner.wedge_order() is not None,
        may_miss_pixels=True,
        holdout_shape=validation_mask.shape,
        validation_mask=validation_mask,
    )


def _lineup(survey: Survey) -> Lineup:
    """Samples lie in air. A fine grain looks like noise to any denoiser, so the strength falls with the level."""
    if survey.scan.prior:
        return Lineup((survey.scan.prior,), steps=())
    return replace(usual_lineup(survey), constraints=(DARK,), steps=((0.5, 0.6),))


def _nuisances() -> tuple[Nuisance, ...]:
    from vamp_recon.instruments.ct import beam, motion, rings, solid

    moves = motion.AxisShift(), motion.AxisLean(), motion.ViewShifts()
    return (
        Outliers(has_coils=False),
        *moves,
        rings.ColumnOffsets(),
        beam.Hardening(),
        beam.ViewOffsets(),
        beam.ViewGains(),
        solid.Material(),
    )


def _counting(scan: Scan, photons: Photons) -> Scan:
    if photons.flat is None or scan.y.dtype.kind == "c" or not np.all(np.asarray(photons.flat) > 0):
        raise InputError("/noise_model is photons, so CT needs /flat: the counts without the sample, all above 0")
    if scan.likelihood.variance is not None:
        return scan
    likelihood = Transmission(**vars(scan.likelihood), flat=photons.flat, unit=scan.unit)
    values, weights = likelihood.site(scan.y)
    assert isinstance(scan.operator, Tomograph)
    return replace(scan, likelihood=replace(likelihood, bound=noise.estimate_noise(scan.operator, values * weights)))


def _directly(scan: Scan) -> tuple[Array, Array]:
    assert isinstance(scan.operator, Tomograph)
    return filtered_back_projection(scan.operator, scan.y)


def _by_view(scanner: Tomograph, residual: Array) -> tuple[str, Array]:
    return "view", np.sqrt(np.mean(abs(scanner.as_stack(residual)) ** 2, axis=(0, 2)))


def _describe(scanner: Tomograph) -> dict[str, Any]:
    degrees, is_parallel = np.rad2deg(scanner.angles), scanner.source_distance == np.inf
    facts = {
        "views": len(degrees),
        "degrees": f"{degrees.min():.6g} to {degrees.max():.6g}",
        "centre": round(scanner.centre, 3),
    }
    facts |= (
        {}
        if is_parallel
        else {"source_distance": scanner.source_distance, "detector_distance": scanner.detector_distance}
    )
    facts |= {"pitch": scanner.pitch, "voxel": scanner.voxel, "offset_scan": scanner.is_offset}
    return facts | {"field_diameter": round(2 * scanner.field_radius * scanner.voxel, 3)}


def instrument(kind: str, read: Callable[[Context], Reading], simulation: Simulation) -> Instrument:
    return Instrument(
        read,
        _traits,
        corrections.CORRECTIONS,
        noise.estimate_noise,
        noise.noise_in,
        lineup=_lineup,
        nuisances=_nuisances,
        slips=slips,
        simulations={kind: simulation},
        pose=lambda scan: scan if scan.y.dtype.kind == "c" else replace(scan, direct=_directly),
        counting=_counting,
        by_readout=_by_view,
        describe=_describe,
    )
