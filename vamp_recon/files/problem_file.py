"""Read a problem file, an item at a time."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from math import prod
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape, float_type, is_single
from vamp_recon.containers.fields import DictGroup, Field
from vamp_recon.containers.inputs import Inputs
from vamp_recon.containers.paths import is_cfl, is_picture
from vamp_recon.containers.source import blaming, open_source, stamp
from vamp_recon.errors import InputError
from vamp_recon.files import slabs
from vamp_recon.files.geometry import Geometry
from vamp_recon.files.versions import check_version
from vamp_recon.instruments.reading import Context, Reading, require_room
from vamp_recon.instruments.registry import KINDS, instrument_of
from vamp_recon.recon.problem import Photons, Problem

FORMAT_VERSION = 3
MOST_ITEMS = 10**6
_MOST_REFERENCES = 8
_IS_COLUMN_MAJOR = dict.fromkeys(("f", "fortran", "column-major"), True) | dict.fromkeys(("c", "row-major"), False)
_MATRIX_SHARE = 0.7  # of the job's memory, which leaves room for the program and its vectors


@dataclass(frozen=True)
class ReadOptions:
    operator: str | None = None  # module:factory
    column_major: bool = False
    follow_links: bool = False
    max_memory: int | None = None  # a dense matrix of more bytes is streamed
    slab: int | None = None  # planes that each slab of a volume keeps; None for as many as its size calls for
    whole: bool = True  # never cut a volume unless `slab` asks for it


def default_max_memory(processes: int = 1) -> int:
    return int(_MATRIX_SHARE * memory.job_limit() / processes)


class ProblemFile:
    """Opening checks all that the items share. `problem(item)` reads and checks the rest."""

    def __init__(self, path: Path | str, options: ReadOptions | None = None) -> None:
        self.path, options = Path(path), options or ReadOptions()
        with blaming(self.path):
            self.opened_as = stamp(self.path) if self.path.exists() else None
            if is_cfl(self.path) or is_picture(self.path):
                raise InputError("is a raw scan, and no problem file; `vamp-recon import` makes one of it")
            self.source = open_source(self.path, options.column_major, options.follow_links)
            try:
                self._read(options)
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> "ProblemFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.close()

    @property
    def inputs(self) -> Inputs:
        """Its own files, and those that it was imported from."""
        with blaming(self.path):
            record = self.source.root.optional("imported_from")
            return Inputs(self.source.paths) | Inputs.recalled(json.loads(record.text()) if record else {}, self.path)

    def _read(self, options: ReadOptions) -> None:
        root = self.source.root
        version: float = FORMAT_VERSION
        if stated := root.optional("format_version"):
            version = check_version(stated.text() if stated.is_text else stated.scalar(), FORMAT_VERSION)
        self._y = root.field("y", "; for a raw scan, run `vamp-recon import` first")
        if self._y.dtype.kind not in "biufc":
            raise InputError(f"/y must hold numbers, but holds {self._y.dtype}")
        self._reading = reading = self._build(options)
        self._kept = reading.kept or self._cropping(reading.space.shape)
        self.signal_shape, self.data_shape = (
            np.broadcast_to(0, reading.space.shape)[self._kept].shape,
            reading.data_shape,
        )
        self.space, self.geometry = (
            replace(reading.space, shape=self.signal_shape),
            Geometry.read(root.group("geometry"), version),
        )
        self.notes = tuple(notes.text().splitlines()) if (notes := root.optional("import_notes")) else ()
        self.is_batch, self.items = reading.is_batch, self._y.shape[0] if reading.is_batch else 1
        if self.items > MOST_ITEMS:
            raise InputError(f"/y has {self.items:,} items; the limit is {MOST_ITEMS:,}")
        self._cut(options)
        self.nonnegative, self.real = (
            bool(field and field.flag()) for field in map(root.optional, ("nonnegative", "real"))
        )
        complex_data = reading.is_complex or self._y.dtype.kind == "c"
        self.is_complex = complex_data and not (self.real or self.nonnegative)
        is_double = not is_single(self._y.dtype) and self.kind in ("mri", "nufft", "convolution", "mask")
        self.least_itemsize = float_type(not is_double, self.is_complex).itemsize  # of the estimate
        self.noise_model = model.word() if (model := root.optional("noise_model")) else "gaussian"
        if self.noise_model not in ("gaussian", "photons"):
            raise InputError(f"/noise_model is {self.noise_model!r}; use gaussian or photons")
        self._flat, gain, offset = (
            root.optional(name) if self.noise_model == "photons" else None for name in ("flat", "gain", "offset")
        )
        self._offsets = offset.vector(real=True) if offset and self.is_batch and offset.size == self.items else None
        shared_offset = offset.scalar() if offset and self._offsets is None else None
        self._camera = Photons(None, gain.scalar() if gain else None, shared_offset)
        self._cameras: dict[int, Photons] = {}
        if self._flat and not all(
            a in (1, b) for a, b in zip_longest(self._flat.shape[::-1], self._y.shape[::-1], fillvalue=1)
        ):
            raise InputError(f"/flat has shape {self._flat.shape}, which does not broadcast to /y's {self._y.shape}")
        self._noise_var, self._truth = root.optional("noise_var"), root.optional("x_true")
        if self._noise_var and self._noise_var.size == 1 and self._noise_var.scalar() < 0:
            raise InputError(f"/noise_var is {self._noise_var.scalar():g}, but a variance cannot be negative")
        if self._noise_var:
            self._noise_varies(self._noise_var)
        self.has_noise_var, self.has_truth = self._noise_var is not None, self._truth is not None
        self._truth_varies = self._truth is not None and self._is_per_item(self._truth, self.signal_shape)

    def _build(self, options: ReadOptions) -> Reading:
        root = self.source.root
        # np.savez and MATLAB's save make flat files most easily, so the operator's fields may stand beside y.
        fields = root.group("operator") or (root if root.get("kind") is not None else DictGroup("/operator", {}))
        order, self._crop = fields.optional("order"), fields.optional("crop")
        if order and order.word() not in _IS_COLUMN_MAJOR:
            raise InputError(f"{order.name} is {order.text()!r}; use F (by columns) or C (by rows)")
        column_major = _IS_COLUMN_MAJOR[order.word()] if order else self.source.column_major
        self._order = "F" if column_major else "C"
        choices = f"; use one of {', '.join(KINDS)}, or pass --operator"
        self.kind = "user" if options.operator is not None else fields.field("kind", choices).word()
        if options.operator is None and self.kind not in KINDS:
            raise InputError(f"/operator/kind is {self.kind!r}{choices}")
        read = instrument_of(self.kind).read
        assert read is not None
        return read(
            Context(fields, self._y, column_major, options.max_memory or default_max_memory(), options.operator)
        )

    def _cut(self, options: ReadOptions) -> None:
        """A volume's slabs are its items."""
        reading, self.slab_axis = self._reading, self._reading.slab_axis
        is_wanted = reading.slab is not None and not self.is_batch and bool(options.slab or not options.whole)
        cuts = slabs.cuts(self.signal_shape, self.slab_axis, options.slab) if is_wanted else []
        self.slabs = cuts if cuts and reading.can_cut() else []
        if options.slab and not (is_wanted and self.slabs == cuts):
            raise InputError("--slab cuts one volume of radon, cone or convolution, or of mri with whole readouts")
        self.is_batch, self.items = self.is_batch or bool(self.slabs), len(self.slabs) or self.items
        if self.slabs:
            shape, what = list(reading.space.shape), "a slab (see --slab) of shape"
            shape[self.slab_axis] = (
                len(reading.slab(self._wanted(*self.slabs[0])).planes)
                if reading.slab and not self.slab_axis
                else len(self._wanted(*self.slabs[0]))
            )
            return require_room(tuple(shape), what)
        memory.require(f"one item of /y, of shape {self.data_shape},", 50 * prod(self.data_shape))
        return require_room(reading.space.shape)

    def _wanted(self, start: int, stop: int) -> range:
        """A slab's planes with their margins, counted in the operator's signal."""
        first, length = self._kept[self.slab_axis].start, self._reading.space.shape[self.slab_axis]
        return range(max(first + start - slabs.MARGIN, 0), min(first + stop + slabs.MARGIN, length))

    @cached_property
    def typical_planes(self) -> range:
        """Of a volume that is cut: a slab's worth of planes on which to choose for them all."""
        assert self._reading.contents is not None
        with blaming(self.path):
            return slabs.typical_planes(self._reading.contents()[self._kept[self.slab_axis]], self.slabs[0][1])

    def slab_problem(self, start: int, stop: int) -> Problem:
        with blaming(self.path):
            return self._slab_problem(start, stop)

    def _slab_problem(self, start: int, stop: int) -> Problem:
        assert self._reading.slab is not None
        slab, axis = self._reading.slab(self._wanted(start, stop)), self.slab_axis
        slab.operator.space = replace(self._reading.space, shape=slab.operator.signal_shape)
        start, stop = (self._kept[axis].start + each - slab.planes.start for each in (start, stop))
        kept = (*self._kept[:axis], slice(start, stop), *self._kept[axis + 1 :])
        noise_var, flat = (
            slabs.part_of(each, slab.index) if each and each.size > 1 else each.scalar() if each else None
            for each in (self._noise_var, self._flat)
        )
        y = slabs.part_of(self._y, slab.index) if slab.y is None else slab.y
        return Problem(slab.operator, y, noise_var, self.nonnegative, self.real, None, self._photons(flat), kept)

    def _photons(self, flat: float | Array | None, item: int = 0) -> Photons | None:
        """One camera took all the slabs of a volume, and all the items of an imported channel."""
        if self.noise_model != "photons":
            return None
        calibrate, hyperstack = instrument_of(self.kind).calibrate, self.geometry.hyperstack
        stated = {} if self._offsets is None else {"offset": float(self._offsets[item])}
        if calibrate is None or not (self.slabs or (self.is_batch and hyperstack)):
            return replace(self._camera, flat=flat, **stated)
        channels = (
            None
            if self.slabs or not hyperstack
            else np.arange(self.items) * prod(hyperstack) // self.items % hyperstack[-1]
        )
        if (channel := 0 if channels is None else int(channels[item])) not in self._cameras:
            items = None if channels is None else np.flatnonzero(channels == channel)
            self._cameras[channel] = calibrate(slabs.sample_of(self._y, items), self._camera)
        return replace(self._cameras[channel], **stated)

    def _cropping(self, shape: Shape) -> tuple[slice, ...]:
        """The middle of the signal's last axes, about index length // 2."""
        sizes = self._crop.integers().tolist() if self._crop else []
        sizes = [*shape[: len(shape) - len(sizes)], *sizes]
        if len(sizes) != len(shape) or not all(0 < size <= length for size, length in zip(sizes, shape, strict=True)):
            raise InputError(f"/operator/crop is {sizes}, but the signal's shape is {shape}")
        return tuple(slice(n // 2 - size // 2, n // 2 - size // 2 + size) for size, n in zip(sizes, shape, strict=True))

    def _is_per_item(self, truth: Field, shape: Shape) -> bool:
        if truth.shape == shape or (truth.is_vector and truth.size == prod(shape)):
            return False
        if self.is_batch and truth.shape in ((self.items, *shape), (self.items, prod(shape))):
            return True
        raise InputError(f"/x_true has shape {truth.shape}, but the signal's is {shape}")

    def problem(self, item: int = 0, ignore_y: bool = False) -> Problem:
        with blaming(self.path):
            if self.slabs:
                return self._slab_problem(*self.slabs[item])
            flat, is_own = None, self.is_batch and self._flat is not None and self._flat.ndim == self._y.ndim
            if self._flat:
                flat = self._flat.finite(min(item, self._flat.shape[0] - 1) if is_own else None)
            y = self._y.numbers(item if self.is_batch else None).reshape(self.data_shape)
            y = np.ones_like(y) if ignore_y else y
            reference = None if ignore_y else self._reference
            operator = self._reading.operator_for(item, y)
            operator.space = self._reading.space
            return Problem(
                operator,
                y,
                self._noise(item),
                self.nonnegative,
                self.real,
                reference,
                self._photons(flat, item),
                self._kept,
            )

    def truth(self, item: int = 0) -> Array | None:
        if self._truth is None:
            return None
        with blaming(self.path):
            if self.slabs:
                index = [slice(None)] * 3
                index[self.slab_axis] = slice(*self.slabs[item])
                return slabs.part_of(self._truth, tuple(index))
            values = self._truth.finite(item if self._truth_varies else None)
        return values.reshape(self.signal_shape, order="F" if self._order == "F" else "C")

    @cached_property
    def _reference(self) -> Array | None:
        """The middle item's y, or the nearest that is sound, for corrections that every item shares."""
        if not (self.is_batch and self._reading.items_share_noise):
            return None
        nearest = sorted(range(self.items), key=lambda item: abs(item - self.items // 2))
        for item in nearest[:_MOST_REFERENCES]:
            with suppress(InputError):
                y = self._y.numbers(item).reshape(self.data_shape)
                if Problem(self._reading.operator_for(item, y), y).y.any():
                    return np.nan_to_num(y)
        return None

    def _noise_varies(self, field: Field) -> bool:
        """Whether /noise_var has an entry for each item. Otherwise it broadcasts to one item's y."""
        shape = self.data_shape
        if (
            not self._reading.is_batch
            or field.size == 1
            or (field.is_vector and len(shape) == 1 and field.size == shape[0])
        ):
            return False
        if field.ndim == len(shape) + 1:
            return field.shape[0] in (1, self.items)
        if not (field.is_vector and field.size == self.items):
            return False
        broadcasts = field.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(field.shape[::-1], shape[::-1], strict=False)
        )
        if broadcasts and field.ndim < len(shape) and field.size != shape[-1]:
            each, along = (self.items, *[1] * len(shape)), (*[1] * (len(shape) + 1 - field.ndim), *field.shape)
            raise InputError(
                f"/noise_var has shape {field.shape}, which could mean one for each of the {self.items} items or one "
                f"along another axis of /y; give it the shape {each} or {along}"
            )
        return not broadcasts

    def _noise(self, item: int) -> float | Array | None:
        field, shape = self._noise_var, self.data_shape
        if field is None or field.size == 1:
            return None if field is None else field.scalar()
        if not self._noise_varies(field):
            return field.numbers().ravel() if field.is_vector and len(shape) == 1 else field.numbers()
        if field.ndim == len(shape) + 1:
            return field.numbers(min(item, field.shape[0] - 1))
        return field.vector()[item : item + 1]
