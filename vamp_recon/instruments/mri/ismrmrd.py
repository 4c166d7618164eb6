"""ISMRMRD raw data: Cartesian slices, volumes and cine, and 2-D scans with their trajectory in the file."""

from collections.abc import Callable
from functools import cache

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Group
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.mri.acquisitions import Acquisitions
from vamp_recon.instruments.mri.espirit import calibration_region, espirit, required
from vamp_recon.instruments.mri.header import Grids, Header
from vamp_recon.instruments.mri.trajectory import trajectory_scale
from vamp_recon.instruments.request import Request

_PATIENT_TO_NIFTI = np.array([-1, -1, 1])  # DICOM counts towards the left and the back, NIfTI the other way
_DIRECTIONS = ("read_dir", "phase_dir", "slice_dir")
_STEPS = ("kspace_encode_step_2", "kspace_encode_step_1")


class _Scan:
    """A file's images, each as a mask over its acquisitions; in a cine scan, as a mask for each frame."""

    def __init__(self, dataset: Group, request: Request) -> None:
        self.header = Header(dataset.field("xml").text())
        self.raw = raw = Acquisitions(dataset.field("data"), self.header)
        self.is_volume = self.header.number("encodedSpace/matrixSize/z") > 1
        phases = np.unique(raw.counters["phase"][raw.imaging])
        self.is_series = len(phases) > 1 and not (self.is_volume or request.batch)
        self._frames = [raw.counters["phase"] == phase for phase in phases]
        self._keys = raw.image_keys(self.is_series)
        keys = np.unique(self._keys[raw.imaging], axis=0)
        self.items = keys[list(request.chosen("slices", len(keys)))]
        if not self.is_volume and np.ptp(raw.counters["kspace_encode_step_2"][raw.imaging]):
            raise InputError("its readouts differ in kspace_encode_step_2, but encodedSpace has one plane along z")
        self.firsts = raw.heads[[int(np.argmax(self.of_item(key))) for key in self.items]]
        # Images that lie in one place are under the same coils.
        places = np.c_[self.items[:, -1], *(self.firsts[name].round(1) for name in ("position", *_DIRECTIONS))]
        self.slice_index = np.unique(places + 0.0, axis=0, return_inverse=True)[1].ravel()
        self.whitening = raw.whitening()
        self.axes = "t,y,x" if self.is_series else "z,y,x" if self.is_volume else "y,x"

    def of_item(self, key: Array) -> Array:
        return self.raw.imaging & (self._keys == key).all(axis=1)

    def stacked(self, read: Callable[[Array], Array]) -> object:
        """What `read` makes of each image's acquisitions, with axes for the items and the frames."""
        chosen = map(self.of_item, self.items)
        parts = (
            np.stack([read(each & frame) for frame in self._frames]) if self.is_series else read(each)
            for each in chosen
        )
        return one_or_stack(len(self.items), parts)

    def whitened(self, kspace: Array) -> Array:
        return kspace if self.whitening is None else np.tensordot(self.whitening[0], kspace, 1)


def read_ismrmrd(dataset: Group, request: Request) -> Fields:
    request.allow_only("ISMRMRD", "slices", "batch")
    scan = _Scan(dataset, request)
    if scan.header.text("trajectory") == "cartesian":
        fields, shape, spacing = _cartesian(scan)
    else:
        fields, shape, spacing = _non_cartesian(scan, request)
    if scan.whitening is not None:
        request.notes.append("whitened the coils and set noise_var from the noise scans")
    if scan.raw.other_encodings:
        request.notes.append(f"Warning: left out {scan.raw.other_encodings} readouts of encodings other than the first")
    fields["operator"]["slice_index"] = scan.slice_index if len(scan.items) > 1 else None
    fields["operator"] |= {"axes": scan.axes, "spacing": [1.0] * scan.is_series + spacing if all(spacing) else None}
    return fields | {"geometry": _geometry(scan, shape, spacing, request) if all(spacing) else None}


def _cartesian(scan: _Scan) -> tuple[Fields, Shape, list[float]]:
    header, raw = scan.header, scan.raw
    encoded = tuple(int(header.number(f"encodedSpace/matrixSize/{axis}")) for axis in "zyx"[not scan.is_volume :])
    grids, width = Grids(header, encoded), encoded[-1]
    memory.require(f"k-space of {raw.coils} coils × {encoded}", 40 * raw.coils * float(np.prod(encoded)))
    steps = np.stack([raw.counters[name].astype(int) for name in _STEPS[not scan.is_volume :]], axis=1)
    halves = np.array(encoded[:-1]) // 2
    limits = (f"encodingLimits/kspace_encoding_step_{name[-1]}/center" for name in _STEPS[not scan.is_volume :])
    lines = steps + halves - [int(header.number(path, half)) for path, half in zip(limits, halves, strict=True)]
    if raw.reference.any():  # it is counted on its own range
        own = steps[raw.reference]
        lines[raw.reference] = own + halves - (own.min(axis=0) + own.max(axis=0) + 1) // 2

    def gridded(chosen: Array) -> Array:
        sums, counts = np.zeros((raw.coils, *encoded), np.complex64), np.zeros(encoded, np.float32)
        for at in map(int, np.flatnonzero(chosen)):
            if (lines[at] < 0).any() or (lines[at] >= encoded[:-1]).any():
                raise InputError(f"acquisition {at} lies outside the header's encoded matrix, {encoded[::-1]}")
            columns, samples = _columns(raw, at, width), raw.samples(at)[:, raw.kept(at)]
            inside = (columns >= 0) & (columns < width)
            sums[:, *lines[at], columns[inside]] += samples[:, inside]
            counts[*lines[at], columns[inside]] += 1
        return scan.whitened(grids.resampled(sums / np.maximum(counts, 1)))

    @cache
    def calibrations(rank: int) -> list[Array]:
        """Of a slice. Its echoes and sets differ in phase, and would cancel in one average."""
        chosen = (raw.reference if raw.reference.any() else raw.imaging) & (raw.slice_order == rank)
        chosen, kinds = chosen if chosen.any() else raw.reference, np.c_[raw.counters["contrast"], raw.counters["set"]]
        parts = (gridded(chosen & (kinds == kind).all(axis=1)) for kind in np.unique(kinds[chosen], axis=0)[:8])
        return [each.copy() for each in required(*(calibration_region(each, np.any(each, axis=0)) for each in parts))]

    def maps(key: Array) -> Array:
        return espirit(calibrations(int(key[-1])), tuple(grids.solved), scan.axes == "y,x")

    operator: Fields = {"kind": "mri", "crop": grids.wanted}
    if raw.coils > 1 and (raw.reference.any() or header.text("parallelImaging/calibrationMode") == "interleaved"):
        # A slice with one set of maps gets zeros for its second.
        operator["maps"] = one_or_stack(len(scan.items), (maps(key)[0] for key in scan.items))
        if scan.axes == "y,x":
            operator["second_maps"] = one_or_stack(len(scan.items), (maps(key)[1:].sum(axis=0) for key in scan.items))
    fields: Fields = {"y": scan.stacked(gridded), "operator": operator}
    if scan.whitening is not None:
        # The receiver's filter weakens the noise at the band's edges, which cropping removes.
        bandwidth = header.number("relativeReceiverNoiseBandwidth", 1, "acquisitionSystemInformation")
        variance = scan.whitening[1] / (bandwidth if grids.is_cropped and bandwidth > 0 else 1)

        def variances(chosen: Array) -> Array:
            averages = np.zeros(grids.solved[:-1])
            np.add.at(averages, tuple((lines[chosen] - halves + np.array(grids.solved[:-1]) // 2).T), 1)
            return np.asarray(variance / np.maximum(averages, 1))[None, ..., None]

        keys = np.c_[raw.image_keys(False), np.clip(lines, 0, None)][raw.imaging]
        averages = np.unique(keys, axis=0, return_counts=True)[1]
        fields["noise_var"] = variance / averages[0] if np.ptp(averages) == 0 else scan.stacked(variances)
    return fields, tuple(grids.wanted), grids.spacing


def _columns(raw: Acquisitions, at: int, width: int) -> Array:
    """Where a readout's samples lie in the encoded matrix."""
    count, centre = int(raw.heads["number_of_samples"][at]), int(raw.heads["center_sample"][at])
    is_unset = centre >= count or (centre == 0 and count == width)
    places = np.arange(count)
    if raw.is_reversed(at):
        places, centre = places[::-1], centre if 2 * centre == count else count - 1 - centre
    return (places + width // 2 - (count // 2 if is_unset else centre))[raw.kept(at)]


def _non_cartesian(scan: _Scan, request: Request) -> tuple[Fields, Shape, list[float]]:
    header, raw, first = scan.header, scan.raw, int(np.argmax(scan.raw.imaging))
    if scan.is_volume:
        raise InputError("is a 3-D non-Cartesian scan, which cannot be reconstructed")
    if raw.first["trajectory_dimensions"] < 2:
        raise InputError(
            f"is a {header.text('trajectory')} scan without its trajectory; import its samples with --coords"
        )
    scale, shape = trajectory_scale(header, raw, request.notes)
    keys = raw.image_keys(False)[raw.imaging]
    most, length = np.unique(keys, axis=0, return_counts=True)[1].max(), raw.trajectory(first)[raw.kept(first)].shape[0]

    def readouts(read: Callable[[int], Array], chosen: Array) -> Array:
        """An image with fewer than the others is filled up with zeros, which count as not measured."""
        rows = [read(at)[raw.kept(at)] for at in map(int, np.flatnonzero(chosen))]
        if any(len(row) != length for row in rows):
            raise InputError("its readouts differ in length; import its samples with --coords")
        return np.pad(rows, ((0, most - len(rows)), (0, 0), (0, 0)))

    y = scan.stacked(lambda chosen: scan.whitened(np.moveaxis(readouts(lambda at: raw.samples(at).T, chosen), -1, 0)))
    coords = scan.stacked(lambda chosen: readouts(raw.trajectory, chosen)[..., 1::-1] * scale)
    fields = {
        "y": y,
        "operator": {"kind": "nufft", "coords": coords, "shape": shape},
        "noise_var": scan.whitening and scan.whitening[1],
    }
    return fields, shape, [header.lengths(axis)[1] / pixels for axis, pixels in zip("yx", shape, strict=True)]


def _geometry(scan: _Scan, shape: Shape, spacing: list[float], request: Request) -> Fields:
    """Where the voxels lie in the patient. `position` is the middle of a slice, or of a volume."""
    heads = scan.firsts
    count = len(np.unique(scan.items[:, -1]))
    is_regular = len(heads) % count == 0 and (scan.items[:, -1].reshape(-1, count) == scan.items[:count, -1]).all()
    directions = np.array([heads[0][name] for name in _DIRECTIONS], float).T
    steps, middle = (
        np.array([*spacing[::-1], scan.header.lengths("z")[1] or 1][:3]),
        np.array([*shape[::-1], 0][:3]) // 2,
    )
    geometry: Fields = {"unit": "mm", "slice_spacing": steps[2], "slices": count if is_regular else 1}
    moves = np.diff([head["position"] for head in heads[:count]], axis=0).astype(float)
    is_parallel = all(np.allclose(heads[name], heads[0][name], atol=1e-3) for name in _DIRECTIONS)
    is_regular = is_regular and np.allclose(
        heads["position"].reshape(-1, count, 3), heads["position"][:count], atol=0.5
    )
    if abs(np.linalg.det(directions)) < 0.5:
        return geometry
    if not (is_regular and is_parallel and np.allclose(moves, moves[:1], atol=0.05)) or (scan.is_volume and count > 1):
        request.notes.append("the slices are not one evenly spaced stack, so only their pixel size is kept")
        return geometry
    axes = directions * steps
    if count > 1 and moves.any():
        axes[:, 2] = moves.mean(axis=0)
    affine = np.eye(4)
    affine[:3] = _PATIENT_TO_NIFTI[:, None] * np.c_[axes, heads[0]["position"] - axes @ middle]
    return geometry | {"affine": affine}
