"""The record that describes a kind of measurement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.instruments.design import Design
from vamp_recon.priors.catalogue import usual_lineup
from vamp_recon.recon.fitting.nuisance import Nuisance
from vamp_recon.recon.likelihood import mean_square
from vamp_recon.recon.plan import LastStep
from vamp_recon.recon.prior import Lineup
from vamp_recon.recon.problem import Photons
from vamp_recon.recon.scan import Scan, Traits
from vamp_recon.recon.survey import Survey

if TYPE_CHECKING:  # they load the file libraries, which the Python API may never need
    from vamp_recon.instruments.reading import Context, Reading
    from vamp_recon.instruments.request import Request

Fields = dict[str, Any]  # of a problem file, or of its /operator group


@dataclass(frozen=True)
class Correction:
    """`apply` returns the corrected scan and what it did ("" if y is unchanged), or None if it is not needed.

    A `shared` one concerns the instrument and not the object, so `apply` takes the scan of the batch's reference
    item and returns the function that corrects any item.
    """

    name: str
    apply: Callable[[Scan], Any]
    shared: bool = False


@dataclass(frozen=True)
class Simulation:
    """`build` returns the /operator fields and the operator."""

    build: Callable[[Design, np.random.Generator], tuple[Fields, Any]]
    sampling: float
    side: int = 256
    axes: int = 2  # of the signal, by default
    snr_ignores_mean: bool = False  # where y is mostly the signal's mean, which says nothing of the rest
    stored_as: type | None = None


@dataclass(frozen=True)
class Instrument:
    """Functions that take an operator are given one of this instrument's own class."""

    read: Callable[["Context"], "Reading"] | None = None
    traits: Callable[[Any], Traits] = lambda _: Traits()
    corrections: tuple[Correction, ...] = ()  # in the order in which they are applied
    estimate_noise: Callable[[Any, Array], float | None] = lambda *_: None  # E|w|², from where y holds little else
    noise_in: Callable[[Array, Array, Array], float] = mean_square  # see `Gaussian`
    noise_shows: bool = False
    lineup: Callable[[Survey], Lineup] = usual_lineup  # the priors to choose from
    nuisances: Callable[[], Sequence[Nuisance]] = tuple  # that a run may fit, the simplest first
    slips: Callable[[Scan], Iterable[tuple[str, Scan]]] = (
        lambda _: ()
    )  # that would explain it, each with the scan as it then is
    last_step: LastStep | None = None
    simulations: Mapping[str, Simulation] = field(default_factory=dict)
    import_from: Callable[["Request"], Fields | None] = lambda _: None  # None for a source that is not its own
    pose: Callable[[Scan], Scan] = lambda scan: scan  # before any correction: it may solve for another signal
    counting: Callable[[Scan, Photons], Scan] | None = None  # gives a scan the likelihood of photon counts
    calibrate: Callable[[Sequence[Array], Photons], Photons] | None = None  # once, for parts of y that share a camera
    describe: Callable[[Any], dict[str, Any]] = lambda _: {}  # its geometry, for `check`
    by_readout: Callable[[Any, Array], tuple[str, Array] | None] = lambda *_: None  # its word, and each one's RMS
    maps_of: Callable[[Any], Array | None] = lambda _: None  # for --save-maps
