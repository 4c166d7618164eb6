"""The `mri` and `nufft` kinds, whose maps and masks may differ from item to item, or be absent."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, Shape, require_finite
from vamp_recon.containers.fields import Field
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.checks import NO_3D_TRAJECTORY, check_axis, check_centred
from vamp_recon.instruments.mri.espirit import calibration_region, espirit, required
from vamp_recon.instruments.mri.hidden_spikes import despiked
from vamp_recon.instruments.mri.self_calibration import gridded_centre, pooled, series_centres
from vamp_recon.instruments.mri.slabs import ReadoutSlabs
from vamp_recon.instruments.reading import Context, Reading, within_limits
from vamp_recon.operators.base import Operator
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.operators.mri import LAYOUTS, Mri
from vamp_recon.operators.nufft import Nufft, NufftSeries

_MOST_CALIBRATIONS = 8  # of the items that share maps
_REVERSED = "if a column-major program such as Julia wrote the file, pass --column-major"


def _axes(context: Context) -> tuple[str, ...]:
    if (axes := context.axes or LAYOUTS[0]) not in LAYOUTS:
        raise InputError(f"/operator/axes is {','.join(axes)}, but MRI takes {' or '.join(map(','.join, LAYOUTS))}")
    return axes


class _Coils:
    """Which of y's leading axes are items, frames and coils, given the shape of one coil's data and of its map."""

    def __init__(self, context: Context, layout: Shape, image: Shape, is_series: bool) -> None:
        y, maps = context.y, context.fields.optional("maps")
        self._maps, self._second, self._image = maps, context.fields.optional("second_maps"), image
        leading = y.shape[: y.ndim - len(layout)]
        if len(layout) == 1 and y.is_vector and y.size == layout[0] and not is_series:
            leading = ()
        elif y.shape[len(leading) :] != layout or not is_series <= len(leading) <= 2 + is_series:
            wanted_axes = f"({'frames, ' * is_series}coils, *{layout})"
            raise InputError(
                f"/y has shape {y.shape}, but needs {wanted_axes}; move the coil axis first, or {_REVERSED}"
            )
        one_flat_map = maps is not None and maps.ndim == len(image) and not is_series
        self.is_batch = len(leading) == 2 + is_series or (one_flat_map and len(leading) == 1 and leading != (1,))
        self.items, leading = leading[0] if self.is_batch else 1, leading[self.is_batch :]
        self.frames, self.has_axis, self.data_shape = leading[:is_series], len(leading) > is_series, leading + layout
        self.count = leading[-1] if self.has_axis else 1
        wanted = (self.count, *image)
        self.maps_vary = maps is not None and self.is_batch and maps.shape == (self.items, *wanted)
        self._has_sets = maps is not None and not self.is_batch and maps.shape in ((1, *wanted), (2, *wanted))
        if maps is not None and not (
            self.maps_vary or self._has_sets or maps.shape == wanted or (maps.shape == image and self.count == 1)
        ):
            raise InputError(
                f"/operator/maps has shape {maps.shape} and /y has {y.shape}; the maps need (coils, ...) = "
                f"{wanted}, with the coil axis first in both"
            )
        if self._second and (not maps or self._second.shape != maps.shape):
            raise InputError(f"/operator/second_maps has shape {self._second.shape}, but needs that of /operator/maps")
        self.may_fold = len(image) == 2 and not is_series
        if not self.may_fold and (self._second or (maps and self._has_sets and maps.shape[0] == 2)):
            raise InputError("/operator/maps holds two sets, which only 2-D slices can use; give the first alone")
        self.need_estimating = maps is None and self.count > 1
        self._y, index = y, context.fields.optional("slice_index")
        self._slice_index = index.integers() if index and self.is_batch else np.arange(self.items)
        if len(self._slice_index) != self.items:
            raise InputError(f"/operator/slice_index needs a number for each of the {self.items} items")
        self._calibrations: dict[int, list[Array]] = {}

    def calibrations(self, item: int, data: Array, regions_of: Callable[[int, Array], list[Array]]) -> list[Array]:
        """The centres of k-space that give an item's maps. A slice's echoes share them, to keep their phases."""
        others = np.flatnonzero(self._slice_index == (index := int(self._slice_index[item])))
        if len(others) == 1:
            return required(*regions_of(item, data))
        if index not in self._calibrations:
            regions = []
            for other in others[np.unique(np.linspace(0, len(others) - 1, _MOST_CALIBRATIONS).astype(int))].tolist():
                with suppress(InputError):  # that item will fail by itself
                    regions += regions_of(other, self._y.numbers(other).reshape(self.data_shape))
            self._calibrations[index] = required(*regions)
        return self._calibrations[index]

    def maps(self, item: int) -> Array | None:
        """(sets, coils, ...)."""
        if self._maps is None:
            return None
        fields = filter(None, (self._maps, self._second))
        maps = np.concatenate(
            [each.finite(item if self.maps_vary else None).reshape(-1, self.count, *self._image) for each in fields]
        )
        if not maps[0].any():
            raise InputError("/operator/maps is 0 everywhere")
        return maps

    def completed(self, operator: CoilOperator, sets: Array | None) -> CoilOperator:
        """With any second set of maps, and where its maps came from."""
        operator.second_maps = sets[1] if sets is not None and len(sets) > 1 and sets[1].any() else None
        operator.has_estimated_maps = self.need_estimating
        operator.has_own_maps = self.need_estimating and len(np.unique(self._slice_index)) == self.items
        return operator

    def by_coil(self, data: Array, layout: Shape) -> Array:
        """(coils, [frames,] ...)."""
        return np.moveaxis(data.reshape(*self.frames, self.count, *layout), len(self.frames), 0)


def _first(sets: Array | None) -> Array | None:
    return None if sets is None else sets[0]


def _mask_of(field: Field, item: int | None, frames: Shape, layout: Shape) -> Array:
    mask = field.mask(item)
    if mask.ndim > len(frames) + len(layout):  # it may be repeated for each coil
        copies = np.moveaxis(mask.reshape(*mask.shape[: len(frames)], -1, *mask.shape[-len(layout) :]), len(frames), 0)
        if (copies != copies[0]).any():
            raise InputError(f"/operator/mask has shape {field.shape} and differs between coils; give one for them all")
        mask = copies[0]
    try:
        return np.broadcast_to(mask, frames + layout).copy()
    except ValueError:
        raise InputError(f"/operator/mask has shape {field.shape}, but needs {frames + layout}") from None


def _check_layout(y: Field, mask: Field | None, image: Shape) -> None:
    mask_fits = mask is None or all(a in (1, b) for a, b in zip(mask.shape[::-1], image[::-1], strict=False))
    coils_look_last = len(image) == 2 and y.ndim > 2 and 2 * y.shape[-1] <= min(y.shape[-3:-1])
    if not mask_fits or (coils_look_last and not (mask and mask.shape[-2:] == image)):
        shapes = f"/y has shape {y.shape}" + (f" and /operator/mask has {mask.shape}" if mask else "")
        mend = f"the coil axis looks last, so move it first, as {(*y.shape[:-3], y.shape[-1], *y.shape[-3:-1])}; or "
        raise InputError(f"{shapes}, but they need (coils, ny, nx) and (ny, nx); {mend * coils_look_last}{_REVERSED}")


def mri(context: Context) -> Reading:
    y, mask_field, axes = context.y, context.fields.optional("mask"), _axes(context)
    if y.ndim < len(axes):
        raise InputError(f"/y has shape {y.shape}, but mri needs the axes {','.join(axes)}, and one for any coils")
    is_series = axes[0] == "t"
    image = y.shape[is_series - len(axes) :]
    _check_layout(y, mask_field, image)
    coils = _Coils(context, image, image, is_series)
    space = replace(context.space(coils.frames + image), axes=axes)
    masks_vary = (
        mask_field is not None and coils.is_batch and mask_field.ndim > len(axes) and mask_field.shape[0] == coils.items
    )

    def operator_with(mask: Array, sets: Array | None) -> CoilOperator:
        return coils.completed(Mri(mask, _first(sets), coils.has_axis, space), sets)

    last: list[CoilOperator] = []  # the operator serves the next item too, unless its mask or maps differ
    if mask_field is not None and not (masks_vary or coils.maps_vary or coils.need_estimating or axes[0] == "z"):
        last.append(operator_with(_mask_of(mask_field, None, coils.frames, image), coils.maps(0)))

    def sampled(item: int, data: Array) -> tuple[Array, Array, Array]:
        """The item's mask; and its k-space and what was seen of that, for a series over all frames."""
        kspace = coils.by_coil(data, image)
        mask = (
            np.any(kspace, axis=0)
            if mask_field is None
            else _mask_of(mask_field, item if masks_vary else None, coils.frames, image)
        )
        require_finite("/y", data, np.expand_dims(mask, 1) if is_series and coils.has_axis else mask)
        if mask_field is not None and mask_field.is_vector:
            check_axis(kspace, mask)
        kspace, seen = np.where(mask, kspace, 0), mask
        if is_series:  # the time average
            kspace, seen = kspace.sum(axis=1) / np.maximum(mask.sum(axis=0), 1).astype(np.float32), mask.any(axis=0)
        check_centred(kspace, seen)
        return mask, kspace, seen

    def regions_of(item: int, data: Array) -> list[Array]:
        mask, kspace, seen = sampled(item, data)
        if is_series:
            return series_centres(np.nan_to_num(coils.by_coil(data, image)), mask)
        return [] if (region := calibration_region(kspace, seen)) is None else [despiked(region.copy())]

    def operator_for(item: int, data: Array) -> Operator:
        mask = sampled(item, data)[0]
        if coils.need_estimating and mask.any():
            return operator_with(mask, espirit(coils.calibrations(item, data, regions_of), image, coils.may_fold))
        if coils.maps_vary or not (last and np.array_equal(last[0].mask, mask)):
            last[:] = [operator_with(mask, coils.maps(item))]
        return last[0]

    shares = not (coils.need_estimating or coils.maps_vary or masks_vary)
    reading = Reading(space, coils.data_shape, coils.is_batch, True, operator_for, shares)
    if axes[0] != "z" or coils.is_batch:
        return reading
    slabs = ReadoutSlabs(y, mask_field, context.fields.optional("maps"))
    return replace(reading, slab=slabs, slab_axis=2, contents=slabs.contents, can_cut=lambda: slabs.is_possible)


def nufft(context: Context) -> Reading:
    y, coords, shape = context.y, context.fields.field("coords").reals(), context.shape(required=True)
    assert shape is not None
    is_series, mask_field = _axes(context)[0] == "t", context.fields.optional("mask")
    if coords.shape[-1] == 3:
        raise InputError(f"/operator/coords has shape {coords.shape}; {NO_3D_TRAJECTORY}")
    image = within_limits(shape[-2:] if is_series else shape)
    if coords.ndim == 3 and 1 in coords.shape[:2] and y.shape[-2:] != coords.shape[:2]:
        coords = coords.reshape(-1, coords.shape[2])  # a list of points, which MATLAB keeps as a row or a column
    # Each frame or item may have its own trajectory, and then y has those axes, its coils, and the rest.
    own = next(
        (
            count
            for count in (1, 2)
            if coords.ndim > count + 1 + (not is_series) and y.shape[:count] + y.shape[count + 1 :] == coords.shape[:-1]
        ),
        0,
    )
    if is_series and not own and coords.ndim > 2 and y.shape[1:2] + y.shape[3:] == coords.shape[:-1]:
        own = 1  # the items of a batch share each frame's
    layout = coords.shape[own:-1]
    Nufft(coords[(0,) * own], image)  # refuses bad coordinates before their shape is relied on
    coils = _Coils(context, layout, image, is_series)
    coords_vary = coils.is_batch and own > is_series
    last: list[CoilOperator] = []

    def sampled(item: int, data: Array) -> tuple[Array, Array, Array]:
        samples = coils.by_coil(data, layout)
        mask = np.any(samples, axis=0) if mask_field is None else _mask_of(mask_field, None, coils.frames, layout)
        mask = mask if mask.any() or mask_field else ~mask
        return samples, mask, np.broadcast_to(coords[item] if coords_vary else coords, (*mask.shape, 2))

    def regions_of(item: int, data: Array) -> list[Array]:
        samples, mask, points = sampled(item, data)
        require_finite("/y", samples, mask)
        y = pooled(samples[:, mask], points[mask], np.nonzero(mask)[0]) if is_series else samples[:, mask]
        return [gridded_centre(y, points[mask], image) * abs(y).max()]

    def operator_for(item: int, data: Array) -> Operator:
        _, mask, points = sampled(item, data)
        if (
            last
            and np.array_equal(last[0].mask, mask)
            and not (coils.need_estimating or coils.maps_vary or coords_vary)
        ):
            return last[0]
        sets = espirit(coils.calibrations(item, data, regions_of), image) if coils.need_estimating else coils.maps(item)
        last[:] = [
            coils.completed(
                (NufftSeries if is_series else Nufft)(points, image, _first(sets), coils.has_axis, mask), sets
            )
        ]
        return last[0]

    shares = not (coils.need_estimating or coils.maps_vary or coords_vary)
    return Reading(context.space(coils.frames + image), coils.data_shape, coils.is_batch, True, operator_for, shares)
