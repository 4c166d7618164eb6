"""The `mri` and `nufft` kinds, whose maps and masks may differ from item to item, or be absent."""

import numpy as np

from vamp_recon.arrays import Array, Shape, require_finite
from vamp_recon.containers.fields import Field
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.espirit import calibration_region, espirit, gridded_centre
from vamp_recon.instruments.reading import Context, Reading, within_limits
from vamp_recon.operators.base import Operator
from vamp_recon.operators.mri import Mri
from vamp_recon.operators.nufft import Nufft

_REVERSED = "if a column-major program such as Julia wrote the file, pass --column-major"


class _Coils:
    """Which of y's leading axes are items and coils, given the shape of one coil's data and of the image."""

    def __init__(self, context: Context, layout: Shape, image: Shape) -> None:
        y, maps = context.y, context.fields.optional("maps")
        self._maps, self._image = maps, image
        leading = y.shape[: y.ndim - len(layout)]
        if len(layout) == 1 and y.is_vector and y.size == layout[0]:
            leading = ()
        elif y.shape[len(leading) :] != layout or len(leading) > 2:
            raise InputError(
                f"/y has shape {y.shape}, but needs (coils, *{layout}); move the coil axis first, or {_REVERSED}"
            )
        one_flat_map = maps is not None and maps.ndim == 2
        self.is_batch = len(leading) == 2 or (one_flat_map and len(leading) == 1 and leading != (1,))
        self.items = leading[0] if self.is_batch else 1
        coil_axis = leading[self.is_batch :]
        self.count, self.has_axis, self.data_shape = (
            coil_axis[0] if coil_axis else 1,
            bool(coil_axis),
            coil_axis + layout,
        )
        wanted = (self.count, *image)
        self.maps_vary = maps is not None and self.is_batch and maps.shape == (self.items, *wanted)
        if maps is not None and not (
            self.maps_vary or maps.shape == wanted or (maps.shape == image and self.count == 1)
        ):
            raise InputError(
                f"/operator/maps has shape {maps.shape} and /y has {y.shape}; the maps need (coils, ny, nx) = "
                f"{wanted}, with the coil axis first in both"
            )
        self.need_estimating = maps is None and self.count > 1

    def maps(self, item: int) -> Array | None:
        if self._maps is None:
            return None
        maps = self._maps.finite(item if self.maps_vary else None).reshape(self.count, *self._image)
        if not maps.any():
            raise InputError("/operator/maps is 0 everywhere")
        return maps


def _check_centred(y: Array, mask: Array) -> None:
    """Refuse k-space whose energy lies at the ends of an axis, where an unshifted FFT leaves it."""
    powers = np.sum(abs(y / max(abs(y).max(), 1e-30)) ** 2, axis=0)
    for axis, length in enumerate(mask.shape):
        sums, counts = powers.sum(axis=1 - axis), mask.sum(axis=1 - axis)
        distance = abs(np.arange(length) - length // 2) / length
        ends, middle = (sums[band].sum() / max(counts[band].sum(), 1) for band in (distance > 0.43, distance < 0.25))
        if length >= 8 and ends > 20 * middle and (middle > 0 or mask.sum() > 64):
            raise InputError(
                "/y has the centre of k-space at a corner or an edge, not at (ny // 2, nx // 2); "
                "apply fftshift to y and to the mask"
            )


def _check_axis(kspace: Array, mask: Array) -> None:
    """Refuse a mask of lines that runs across the lines that y holds, as a 1-D one easily does."""
    held = np.any(np.nan_to_num(kspace), axis=0)
    if (held & ~mask).any() and (mask & ~held).sum() > 0.1 * mask.sum():
        raise InputError(
            "/operator/mask is 1-D, and contradicts the zeros in /y. Give it the shape (ny, 1) for rows or (1, nx) "
            "for columns, or leave it out"
        )


def _mask_of(field: Field, item: int | None, image: Shape) -> Array:
    mask = field.mask(item)
    if mask.ndim > 2:  # it may be repeated for each coil
        copies = mask.reshape(-1, *mask.shape[-2:])
        if (copies != copies[0]).any():
            raise InputError(
                f"/operator/mask has shape {field.shape} and differs between coils; give one (ny, nx) mask"
            )
        mask = copies[0]
    return np.broadcast_to(mask, image).copy()


def mri(context: Context) -> Reading:
    y, mask_field = context.y, context.fields.optional("mask")
    if y.ndim < 2:
        raise InputError(f"/y has shape {y.shape}, but mri needs (coils, ny, nx) or (ny, nx)")
    image = within_limits(y.shape[-2:])
    mask_fits = mask_field is not None and all(
        a in (1, b) for a, b in zip(mask_field.shape[::-1], image[::-1], strict=False)
    )
    coils_look_last = y.ndim > 2 and 2 * y.shape[-1] <= min(y.shape[-3:-1])
    if (mask_field is not None and not mask_fits) or (
        coils_look_last and not (mask_field and mask_field.shape[-2:] == image)
    ):
        shapes = f"/y has shape {y.shape}" + (f" and /operator/mask has {mask_field.shape}" if mask_field else "")
        mend = f"the coil axis looks last, so move it first, as {(*y.shape[:-3], y.shape[-1], *y.shape[-3:-1])}; or "
        raise InputError(f"{shapes}, but they need (coils, ny, nx) and (ny, nx); {mend * coils_look_last}{_REVERSED}")
    coils = _Coils(context, image, image)
    masks_vary = (
        mask_field is not None and coils.is_batch and mask_field.ndim > 2 and mask_field.shape[0] == coils.items
    )

    last: list[Mri] = []  # the operator serves the next item too, unless its mask or maps differ
    if mask_field is not None and not masks_vary and not coils.maps_vary:
        last.append(Mri(_mask_of(mask_field, None, image), coils.maps(0), coils.has_axis))

    def operator_for(item: int, data: Array) -> Operator:
        kspace = data.reshape(-1, *image)
        mask = (
            np.any(kspace, axis=0) if mask_field is None else _mask_of(mask_field, item if masks_vary else None, image)
        )
        require_finite("/y", data, mask)
        if mask_field is not None and mask_field.is_vector:
            _check_axis(kspace, mask)
        kspace = np.where(mask, kspace, 0)
        _check_centred(kspace, mask)
        if coils.need_estimating and mask.any():
            return Mri(mask, espirit(calibration_region(kspace, mask), image))
        if coils.maps_vary or not (last and np.array_equal(last[0].mask, mask)):
            last[:] = [Mri(mask, coils.maps(item), coils.has_axis)]
        return last[0]

    shares = not (coils.need_estimating or coils.maps_vary or masks_vary)
    return Reading(context.space(image), coils.data_shape, coils.is_batch, True, operator_for, shares)


def nufft(context: Context) -> Reading:
    coords, image = context.fields.field("coords").reals(), context.shape(required=True)
    assert image is not None
    if coords.ndim == 3 and 1 in coords.shape[:2] and context.y.shape[-2:] != coords.shape[:2]:
        coords = coords.reshape(-1, coords.shape[2])  # a list of points, which MATLAB keeps as a row or a column
    Nufft(coords, image)  # refuses bad coordinates before their shape is relied on
    coils = _Coils(context, coords.shape[:-1], image)
    shared = None if coils.need_estimating or coils.maps_vary else Nufft(coords, image, coils.maps(0), coils.has_axis)

    def operator_for(item: int, data: Array) -> Operator:
        if not coils.need_estimating:
            return shared or Nufft(coords, image, coils.maps(item), coils.has_axis)
        require_finite("/y", data)
        centre = gridded_centre(data.reshape(coils.count, -1), coords.reshape(-1, 2), image)
        return Nufft(coords, image, espirit(centre, image))

    return Reading(context.space(image), coils.data_shape, coils.is_batch, True, operator_for, shared is not None)
