"""The linear half of state evolution: the variance that the denoiser gets, given the error that it passed on."""

from dataclasses import dataclass, replace

import numpy as np

from vamp_recon.errors import InputError
from vamp_recon.recon.columns import with_even_columns
from vamp_recon.recon.linalg.spectrum import Quadrature, Spectrum
from vamp_recon.recon.mixing import mixes
from vamp_recon.recon.model import Model

NOT_APPLICABLE = "the prediction does not apply to this operator"


@dataclass(frozen=True)
class Channel:
    spectrum: Spectrum
    measurements: float
    row_energy: float  # tr(AAᴴ)/M
    noise_var: float
    is_amp: bool

    def variance(self, error: float) -> float:
        """σ² of AMP from the estimate's mean squared error, or v(A→B) of VAMP from the message's."""
        if self.is_amp:
            return (self.noise_var / self.row_energy + error) * self.spectrum.size / self.measurements
        return error * self.spectrum.variance_ratio(self.noise_var / error)

    def one_step_variance(self, error: float) -> float:
        """v(A→B) after one CG step, which is a matched filter."""
        excess = (_spread(self.spectrum) + 1) * self.spectrum.size / min(self.measurements, self.spectrum.size) - 1
        return error * excess + self.noise_var / self.row_energy * self.spectrum.size / self.measurements

    def has_independent_entries(self) -> bool:
        """Whether the spectrum is as wide as Marchenko and Pastur's."""
        ratio = self.measurements / self.spectrum.size
        return 0.6 < _spread(self.spectrum) / min(ratio, 1 / ratio) < 1.5

    def sampled(self, ratio: float) -> "Channel":
        """The same instrument with more or fewer rows, each with the same energy and noise."""
        size = self.spectrum.size
        count = max(1, round(ratio * size))
        if self.has_independent_entries():
            aspect, angles = min(count / size, size / count), (np.arange(200) + 0.5) * np.pi / 200
            nodes = 1 + aspect + 2 * aspect**0.5 * np.cos(angles)
            shares = np.sin(angles) ** 2 / nodes
            scale = self.row_energy * max(count / size, 1)
            estimates: tuple[Quadrature, ...] = (Quadrature(nodes * scale, shares / shares.sum() * min(count, size)),)
        elif max(count, self.measurements) > size:
            raise InputError("this operator's sampling ratio can only be varied up to 1")
        else:
            estimates = tuple(
                Quadrature(one.nodes, one.counts * count / self.measurements) for one in self.spectrum.estimates
            )
        return replace(self, spectrum=Spectrum(estimates, size), measurements=count)


def _spread(spectrum: Spectrum) -> float:
    """The variance of the eigenvalues over their squared mean."""
    total, first, second = (sum(one.counts @ one.nodes**order for one in spectrum.estimates) for order in range(3))
    return float(second * total / first**2 - 1)


def channel_of(model: Model, algorithm: str) -> Channel:
    """Refuses an operator outside the theory."""
    system = model.system
    is_even = not system.traits.is_arbitrary or with_even_columns(system.operator, 0)[0] is system.operator
    if not (is_even and mixes(system)):
        raise InputError(
            f"{NOT_APPLICABLE}: state evolution needs one that mixes the signal as a random matrix does. "
            "`run --holdout 0.1` scores a real run without the truth"
        )
    if model.noise.given is None:
        raise InputError("state evolution needs the noise variance; give /noise_var or --noise-var")
    noise_var, row_energy = max(model.noise.given, model.noise.least), system.trace / system.measurements
    channel = Channel(system.spectrum, system.measurements, row_energy, noise_var, algorithm == "multid-amp")
    if channel.is_amp and not channel.has_independent_entries():
        raise InputError(f"{NOT_APPLICABLE} under AMP, whose theory needs independent entries; use --algorithm cg-vamp")
    return channel
