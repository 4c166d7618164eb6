"""What ISMRMRD and fastMRI files share: the XML header, and the way from its encoded space to its recon space."""

from collections.abc import Collection
from xml.etree import ElementTree

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.espirit import centred

_LONGEST_AXIS = 2**13


def require_plausible(what: str, lengths: Collection[float]) -> None:
    if not all(1 <= length <= _LONGEST_AXIS for length in lengths):
        raise InputError(
            f"the header's {what} is {tuple(lengths)}, but each axis may hold 1 to {_LONGEST_AXIS} samples"
        )


class Header:
    """Paths start from the first encoding. In its spaces x is the readout, and lengths are in mm."""

    def __init__(self, xml: str) -> None:
        try:
            self._root = ElementTree.fromstring(xml)
        except ElementTree.ParseError as error:
            raise InputError(f"the ISMRMRD header is not valid XML ({error})") from error

    def text(self, path: str, within: str = "encoding") -> str | None:
        return self._root.findtext("/".join(f"{{*}}{part}" for part in f"{within}/{path}".split("/")))

    def number(self, path: str, default: float | None = None, within: str = "encoding") -> float:
        if (text := self.text(path, within)) is None and default is None:
            raise InputError(f"the ISMRMRD header lacks {within}/{path}")
        return float(text or default or 0)

    def lengths(self, axis: str) -> tuple[float, float]:
        """The encoded field of view and the one that is wanted; 0 where the header does not say."""
        return self.number(f"encodedSpace/fieldOfView_mm/{axis}", 0), self.number(
            f"reconSpace/fieldOfView_mm/{axis}", 0
        )


class Grids:
    """For k-space whose last axes are `encoded`, in the order (z,) y, x.

    The readout is cropped to its field of view at once. A phase axis may be undersampled, so it is padded until its
    pixels have the shape that is wanted, solved whole, and cropped afterwards to `wanted`.
    """

    def __init__(self, header: Header, encoded: Shape) -> None:
        require_plausible("encoded matrix", encoded[::-1])
        whole, part = header.lengths("x")
        share = part / whole if whole and part else header.number("reconSpace/matrixSize/x", encoded[-1]) / encoded[-1]
        samples = min(encoded[-1], round(encoded[-1] * share))
        coarseness = samples / header.number("reconSpace/matrixSize/x", samples)
        self.solved, self.wanted, self.spacing = [samples], [samples], [whole / encoded[-1]]
        for axis, lines in zip("yz", encoded[-2::-1], strict=False):
            (whole, part), pixels = header.lengths(axis), header.number(f"reconSpace/matrixSize/{axis}", 0)
            finer = round(pixels * coarseness * whole / part) if whole and part else 0
            solved = finer if finer > 1.02 * lines else lines
            self.solved.insert(0, solved)
            self.wanted.insert(0, min(solved, round(solved * part / whole)) if whole and part else solved)
            self.spacing.insert(0, whole / solved)
        require_plausible("reconSpace, over the encoded field of view,", self.solved[::-1])
        self.is_cropped = samples < encoded[-1]

    def resampled(self, kspace: Array) -> Array:
        kspace = _crop_readout(kspace, self.solved[-1])
        padded = np.zeros((*kspace.shape[: -len(self.solved)], *self.solved), kspace.dtype)
        padded[tuple(map(centred, padded.shape, kspace.shape))] = kspace
        return padded


def narrowed(kspace: Array, pixels: slice) -> Array:
    """K-space of these pixels along the last axis. Noise keeps its variance."""
    image = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(kspace, -1), norm="ortho"), -1)
    return np.fft.fftshift(np.fft.fft(np.fft.ifftshift(image[..., pixels], -1), norm="ortho"), -1)


def _crop_readout(kspace: Array, size: int) -> Array:
    """K-space of the middle `size` pixels along the last axis, in which gaps stay 0."""
    length = kspace.shape[-1]
    if size == length:
        return kspace
    # A partial echo leaves the start of the readout unmeasured.
    nearest = np.clip(np.round((np.arange(size) - size // 2) * length / size).astype(int) + length // 2, 0, length - 1)
    return narrowed(kspace, centred(length, size)) * np.any(kspace.reshape(-1, length), axis=0)[nearest]
