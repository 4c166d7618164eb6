"""What ISMRMRD and fastMRI files share: the XML header, and an oversampled readout."""

from xml.etree import ElementTree

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError


class Encoding:
    """The first encoding space of an ISMRMRD header, in which x is the readout."""

    def __init__(self, xml: str) -> None:
        try:
            self._root = ElementTree.fromstring(xml)
        except ElementTree.ParseError as error:
            raise InputError(f"the ISMRMRD header is not valid XML ({error})") from error

    def text(self, path: str) -> str | None:
        return self._root.findtext("/".join(f"{{*}}{part}" for part in f"encoding/{path}".split("/")))

    def number(self, path: str, default: float | None = None) -> float:
        if (text := self.text(path)) is None and default is None:
            raise InputError(f"the ISMRMRD header lacks encoding/{path}")
        return float(text or default or 0)

    def wanted_samples(self, samples: int) -> int:
        """How many of the readout's pixels lie in the field of view that is to be reconstructed."""
        encoded, wanted = (self.number(f"{space}/fieldOfView_mm/x", 0) for space in ("encodedSpace", "reconSpace"))
        if not (encoded and wanted):
            encoded, wanted = samples, self.number("reconSpace/matrixSize/x", samples)
        return min(samples, round(samples * wanted / encoded))


def crop_readout(kspace: Array, size: int) -> Array:
    """K-space of the middle `size` pixels along the last axis. Noise keeps its variance, and gaps stay 0."""
    length = kspace.shape[-1]
    if size == length:
        return kspace
    image = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(kspace, -1), norm="ortho"), -1)
    middle = image[..., length // 2 - size // 2 :][..., :size]
    cropped = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(middle, -1), norm="ortho"), -1)
    # A partial echo leaves the start of the readout unmeasured.
    nearest = np.clip(np.round((np.arange(size) - size // 2) * length / size).astype(int) + length // 2, 0, length - 1)
    return cropped * np.any(kspace.reshape(-1, length), axis=0)[nearest]
