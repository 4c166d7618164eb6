"""The first stage of a run: the corrections that y alone calls for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

from vamp_recon.arrays import Array, float_type, is_single
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Correction
from vamp_recon.instruments.registry import instrument_of
from vamp_recon.operators.base import Operator
from vamp_recon.recon.fitting.nuisance import Nuisance
from vamp_recon.recon.likelihood import Gaussian, stated_noise
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.scan import Scan, Traits
from vamp_recon.settings import Settings


def correction_names(kind: str | None) -> list[str]:
    instrument = instrument_of(kind)
    names = *(each.name for each in instrument.corrections), *(each.correction for each in instrument.nuisances())
    return list(dict.fromkeys(names))


def allowed_corrections(kind: str | None, names: Sequence[str]) -> tuple[list[Correction], list[Nuisance]]:
    """Those of this kind's corrections and nuisance parameters that --corrections lets through."""
    if tuple(names) == ("none",):
        return [], []
    corrections, nuisances = instrument_of(kind).corrections, instrument_of(kind).nuisances()
    offered = correction_names(kind)
    names = offered if tuple(names) == ("auto",) else names
    if unknown := [name for name in names if name not in offered]:
        there = ", ".join(offered) or "none"
        raise InputError(f"--corrections: this kind has no {unknown[0]!r} (it has {there}); or pass auto or none alone")
    return [each for each in corrections if each.name in names], [
        each for each in nuisances if each.correction in names
    ]


class Preparer:
    """Prepares one problem after another. Shared corrections are kept for the items of one batch."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._operator: Operator | None = None
        self._reference: Array | None = None
        self._shared: dict[tuple[object, ...], Callable[[Scan], tuple[Scan, str] | None]] = {}

    def __call__(self, problem: Problem) -> Scan:
        if (
            problem.operator is not self._operator
            or problem.reference is None
            or problem.reference is not self._reference
        ):
            self._operator, self._reference, self._shared = problem.operator, problem.reference, {}
        scan = self._corrected(
            problem, problem.y, allowed_corrections(problem.operator.kind, self._settings.corrections)[0]
        )
        instrument = instrument_of(problem.operator.kind)
        if problem.photons is not None:
            if instrument.counting is None:
                raise InputError("/noise_model is photons, which only the CT kinds and convolution take")
            return instrument.counting(scan, problem.photons)
        bound = instrument.estimate_noise(scan.operator, scan.y) if scan.likelihood.weights.ndim == 0 else None
        return replace(scan, likelihood=replace(scan.likelihood, bound=bound))

    def _corrected(self, problem: Problem, y: Array, corrections: list[Correction]) -> Scan:
        scan = self._as_measured(problem, y)
        for at, correction in enumerate(corrections):
            key = correction.name, scan.likelihood.variance is None, scan.likelihood.weights.ndim
            if correction.shared and key not in self._shared:
                reference = (
                    scan
                    if problem.reference is None or y is problem.reference
                    else self._corrected(problem, problem.reference, corrections[:at])
                )
                self._shared[key] = correction.apply(reference)
            if (outcome := (self._shared[key] if correction.shared else correction.apply)(scan)) is not None:
                scan = replace(outcome[0], notes=scan.notes + (f"{outcome[1]} ({correction.name})",) * bool(outcome[1]))
        return scan

    def _as_measured(self, problem: Problem, data: Array) -> Scan:
        operator, instrument = problem.operator, instrument_of(problem.operator.kind)
        complex_data = operator.is_complex or data.dtype.kind == "c"
        y = operator.layout.pack(data).astype(float_type(False, complex_data))
        unit = float(abs(y).max()) or 1.0  # so that single precision is far from its limits
        y = (y / unit).astype(float_type(operator.single or is_single(data.dtype), complex_data))
        stated = problem.noise_var if self._settings.noise_var is None else self._settings.noise_var
        likelihood = Gaussian(*stated_noise(operator.layout, stated), instrument.noise_in, instrument.noise_shows)
        scan = Scan(operator, y, unit, (operator, y), Traits(), likelihood, problem.nonnegative, problem.is_complex)
        scan = instrument.pose(replace(scan, output=itemgetter(problem.kept)))
        seeks_outliers = any(each.name == "outliers" for each in instrument.corrections)
        return replace(scan, traits=replace(instrument.traits(scan.operator), seeks_outliers=seeks_outliers))
