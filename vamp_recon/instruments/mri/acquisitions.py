"""The acquisitions in an ISMRMRD file: which are what, and which image each belongs to."""

from functools import cached_property

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.header import Header

# Flag n of the standard is bit n - 1.
_NOISE, _CALIBRATION_ONLY, _REVERSED, _PHASE_CORRECTION = (1 << (flag - 1) for flag in (19, 20, 22, 24))
_NOT_IMAGING = sum(1 << (flag - 1) for flag in (19, 23, 24, 26, 27, 28, 29, 30, 31))
_USER_COUNTERS = [0, 1, 2, 3, 4, 7]  # Siemens keeps the centre of k-space in 5 and 6
_READ_AT_ONCE = 1024


class Acquisitions:
    """`imaging` and `reference` are masks over the file's acquisitions."""

    def __init__(self, records: Field, header: Header) -> None:
        starts = range(0, records.size, _READ_AT_ONCE)
        self.heads = np.concatenate(
            [records.read_stored(slice(at, at + _READ_AT_ONCE))["head"].copy() for at in starts]
        )
        self._records, self.counters, flags = records, self.heads["idx"], self.heads["flags"]
        # A separate reference scan has another contrast, so it serves for the maps and is not mixed into y.
        is_apart = header.text("parallelImaging/calibrationMode") in ("separate", "external")
        self.reference = (flags & _NOT_IMAGING == 0) & (flags & _CALIBRATION_ONLY > 0) & is_apart
        self.imaging = (flags & _NOT_IMAGING == 0) & (self.heads["encoding_space_ref"] == 0) & ~self.reference
        self.other_encodings = int(np.sum((flags & _NOT_IMAGING == 0) & ~self.imaging & ~self.reference))
        # That vendor's directions hold for a forward FFT, which is ours on the conjugate samples.
        self.is_siemens = "siemens" in (header.text("systemVendor", "acquisitionSystemInformation") or "").lower()
        if not self.imaging.any():
            raise InputError("/dataset/data holds no imaging acquisitions")
        self.first = self.heads[self.imaging][0]
        self.coils = int(self.first["active_channels"])
        if (self.heads["active_channels"][self.imaging] != self.coils).any():
            raise InputError("its imaging acquisitions differ in their number of channels")
        self.reference &= self.heads["active_channels"] == self.coils
        if header.number("parallelImaging/multiband/multiband_factor", 1) > 1:
            raise InputError("is a multiband (simultaneous multi-slice) scan, which cannot be reconstructed")
        if header.text("trajectory") == "epi" or ((flags & _PHASE_CORRECTION).any() and self._zigzags()):
            raise InputError("is an EPI scan, which cannot be reconstructed")

    def _zigzags(self) -> bool:
        first_echo = self.imaging & (self.counters["contrast"] == self.first["idx"]["contrast"])
        return bool(np.ptp(self.heads["flags"][first_echo] & _REVERSED))

    def samples(self, at: int) -> Array:
        """(channels, samples)."""
        head, values = self.heads[at], np.asarray(self._records.read_stored(at)[()]["data"], np.float32)
        samples = values.view(np.complex64).reshape(int(head["active_channels"]), int(head["number_of_samples"]))
        return samples.conj() if self.is_siemens else samples

    def trajectory(self, at: int) -> Array:
        """(samples, dimensions)."""
        values = np.asarray(self._records.read_stored(at)[()]["traj"], np.float32)
        return values.reshape(int(self.heads["number_of_samples"][at]), -1)

    def kept(self, at: int) -> slice:
        head = self.heads[at]
        return slice(int(head["discard_pre"]), int(head["number_of_samples"]) - int(head["discard_post"]))

    def is_reversed(self, at: int) -> bool:
        return bool(self.heads["flags"][at] & _REVERSED)

    @cached_property
    def slice_order(self) -> Array:
        """For each acquisition, its slice's rank in space. Scanners count slices as they excite them."""
        slices, firsts = np.unique(self.counters["slice"][self.imaging], return_index=True)
        heights = self.heads["position"][self.imaging][firsts] @ self.first["slice_dir"]
        ranks = np.full(int(self.counters["slice"].max()) + 1, -1)
        ranks[slices[np.argsort(heights, kind="stable")]] = np.arange(len(slices))
        return ranks[self.counters["slice"]]

    def image_keys(self, is_series: bool) -> Array:
        """A row for each acquisition, of the counters that tell images apart, slowest first."""
        names = ("repetition", "set", *(() if is_series else ("phase",)), "contrast")
        users = self.counters["user"][:, _USER_COUNTERS].T
        return np.stack([*users, *(self.counters[name] for name in names), self.slice_order], axis=1).astype(int)

    def whitening(self) -> tuple[Array, float] | None:
        """A matrix that decorrelates the coils and keeps their mean noise variance, and that variance in a readout."""
        scans = np.flatnonzero((self.heads["flags"] & _NOISE > 0) & (self.heads["active_channels"] == self.coils))
        if not scans.size:
            return None
        noise = np.hstack([self.samples(int(at)) for at in scans]).astype(complex)
        variances, modes = np.linalg.eigh(noise @ noise.conj().T / noise.shape[1])
        if noise.shape[1] < 4 * len(noise) or not variances[0] > 1e-6 * variances[-1]:
            return None
        noise_dwell, dwell = float(self.heads["sample_time_us"][scans[0]]), float(self.first["sample_time_us"])
        whitener = (modes / np.sqrt(variances / variances.mean())) @ modes.conj().T
        return whitener.astype(np.complex64), variances.mean() * (
            noise_dwell / dwell if noise_dwell > 0 and dwell > 0 else 1
        )
