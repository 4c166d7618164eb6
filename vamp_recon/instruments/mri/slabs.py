"""Cut a 3-D scan across its readout, along which it is fully sampled. K-space is read a plane at a time."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from vamp_recon.arrays import Array, require_finite
from vamp_recon.containers.fields import Field
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.espirit import CALIBRATION, calibration_region, centred, espirit, required
from vamp_recon.instruments.mri.header import narrowed
from vamp_recon.instruments.reading import Slab
from vamp_recon.operators.mri import Mri


class ReadoutSlabs:
    """For y of ([coils,] nz, ny, nx)."""

    def __init__(self, y: Field, mask: Field | None, maps: Field | None) -> None:
        self._y, self._mask, self._maps, self._shape = y, mask, maps, y.shape[-3:]
        self._coils = (slice(None),) * (y.ndim == 4)

    def _planes(self) -> Iterator[tuple[Array, Array]]:
        """Each plane of k-space as (coils, ny, nx), with its mask."""
        given = (
            None
            if self._mask is None
            else np.broadcast_to(self._mask.mask().reshape(-1, *self._mask.shape[-3:])[0], self._shape)
        )
        for at in range(self._shape[0]):
            plane = self._y.part((*self._coils, at, slice(None), slice(None))).reshape(-1, *self._shape[1:])
            mask = np.any(plane, axis=0) if given is None else given[at]
            require_finite("/y", plane, mask)
            yield np.where(mask, plane, 0), mask

    @cached_property
    def is_possible(self) -> bool:
        """Whether every readout is measured whole, or not at all."""
        return all((mask.all(axis=1) == mask.any(axis=1)).all() for _, mask in self._planes())

    @cached_property
    def _calibration(self) -> list[Array]:
        block = tuple(centred(length, min(length, CALIBRATION)) for length in self._shape)
        kspace = np.nan_to_num(self._y.part((*self._coils, *block)))
        mask = (
            np.any(kspace, axis=0)
            if self._mask is None
            else np.array([each[block[1:]] for _, each in self._planes()])[block[0]]
        )
        return required(calibration_region(kspace, mask))

    def contents(self) -> Array:
        """The power along the readout, from the central plane of k-space."""
        plane = np.nan_to_num(self._y.part((*self._coils, self._shape[0] // 2, slice(None), slice(None))))
        profiles = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(plane.astype(complex), -1)), -1)
        return np.asarray(np.sum(abs(profiles.reshape(-1, self._shape[2])) ** 2, axis=0))

    def __call__(self, planes: range) -> Slab:
        """Its own k-space, as if the field of view had been that narrow. The noise keeps its variance."""
        columns, maps = slice(planes.start, planes.stop), None
        parts, masks = zip(
            *((narrowed(plane, columns), mask[:, :1]) for plane, mask in self._planes()),
            strict=True,
        )
        y, mask = np.stack(parts, axis=1), np.broadcast_to(masks, (*self._shape[:2], len(planes))).copy()
        if self._maps is not None:
            maps = self._maps.part((slice(None),) * (self._maps.ndim - 1) + (columns,)).reshape(y.shape)
            require_finite("/operator/maps", maps)
        elif len(y) > 1:
            maps = espirit(self._calibration, self._shape, columns=columns)[0]
        if maps is not None and not maps.any():  # nothing lies here, so there is nothing to solve for
            maps, y = np.ones_like(maps), np.zeros_like(y)
        if not mask.any():
            raise InputError("/operator/mask is empty: no sample is marked as measured")
        index = (*self._coils, slice(None), slice(None), columns)
        return Slab(Mri(mask, maps, bool(self._coils)), planes, index, y if self._coils else y[0])
