"""ISMRMRD raw data: 2-D Cartesian acquisitions, with their noise scans."""

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field, Group
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.mri.readout import Encoding, crop_readout
from vamp_recon.instruments.request import Request

# Flag n of the standard is bit n - 1.
_NOISE, _CALIBRATION_ONLY, _REVERSED = 1 << 18, 1 << 19, 1 << 21
_NOT_IMAGING = sum(1 << (flag - 1) for flag in (19, 23, 24, 26, 27, 28, 29, 30, 31))
_ITEM_COUNTERS = ("repetition", "set", "phase", "contrast", "slice")  # slowest first
_READ_AT_ONCE = 1024


def _samples(record: Array) -> Array:
    head = record["head"]
    values = np.asarray(record["data"], np.float32).view(np.complex64)
    return values.reshape(int(head["active_channels"]), int(head["number_of_samples"]))


def _whitening(records: Field, heads: Array, dwell: float) -> tuple[Array, float] | None:
    """A matrix that decorrelates the coils and keeps their mean noise variance, and that variance at `dwell`."""
    scans = np.flatnonzero(heads["flags"] & _NOISE)
    if not scans.size:
        return None
    noise = np.hstack([_samples(records.read_stored(int(at))[()]) for at in scans]).astype(complex)
    variances, modes = np.linalg.eigh(noise @ noise.conj().T / noise.shape[1])
    if noise.shape[1] < 4 * len(noise) or not variances[0] > 1e-6 * variances[-1]:
        return None
    noise_dwell = float(heads["sample_time_us"][scans[0]])
    bandwidth_ratio = noise_dwell / dwell if noise_dwell > 0 and dwell > 0 else 1.0
    return (modes / np.sqrt(variances / variances.mean())) @ modes.conj().T, variances.mean() * bandwidth_ratio


def read_ismrmrd(dataset: Group, request: Request) -> Fields:
    request.allow_only("ISMRMRD", "slices")
    encoding, records = Encoding(dataset.field("xml").text()), dataset.field("data")
    width, height, depth = (int(encoding.number(f"encodedSpace/matrixSize/{axis}")) for axis in "xyz")
    starts = range(0, records.size, _READ_AT_ONCE)
    heads = np.concatenate([records.read_stored(slice(at, at + _READ_AT_ONCE))["head"].copy() for at in starts])
    used = (heads["flags"] & _NOT_IMAGING == 0) & (heads["encoding_space_ref"] == 0)
    if not used.any():
        raise InputError("/dataset/data holds no imaging acquisitions")
    if encoding.text("trajectory") != "cartesian" or depth > 1 or (heads["flags"][used] & _REVERSED).any():
        raise InputError("only 2-D Cartesian ISMRMRD scans can be imported; for others, import k-space with --coords")
    # A separate reference scan has another contrast, so it serves for the maps and is not mixed into y.
    reference = (
        used
        & (heads["flags"] & _CALIBRATION_ONLY > 0)
        & (encoding.text("parallelImaging/calibrationMode") == "separate")
    )
    imaging, coils = used & ~reference, int(heads["active_channels"][used][0])
    counters = np.stack([heads["idx"][name] for name in _ITEM_COUNTERS], axis=1)
    items = np.unique(counters[imaging], axis=0)
    items = items[list(request.chosen("slices", len(items)))]
    memory.require(f"k-space of {coils} × {height} × {width}", 64 * coils * height * width)
    whitening = _whitening(records, heads, float(heads["sample_time_us"][imaging][0]))
    middle_line = int(encoding.number("encodingLimits/kspace_encoding_step_1/center", height // 2))

    def line_of(chosen: Array | int) -> Array:
        return heads["idx"]["kspace_encode_step_1"][chosen].astype(int) - middle_line + height // 2

    def gridded(chosen: Array) -> Array:
        sums, counts = np.zeros((coils, height, width), np.complex64), np.zeros((height, width), np.float32)
        for at in map(int, np.flatnonzero(chosen)):
            head, samples = heads[at], _samples(records.read_stored(at)[()])
            first, last = int(head["discard_pre"]), samples.shape[1] - int(head["discard_post"])
            offset = 0 if samples.shape[1] == width else width // 2 - int(head["center_sample"])
            if not (0 <= line_of(at) < height and offset + first >= 0 and offset + last <= width):
                raise InputError(f"acquisition {at} lies outside the header's {width} × {height} encoded matrix")
            sums[:, line_of(at), offset + first : offset + last] += samples[:, first:last]
            counts[line_of(at), offset + first : offset + last] += 1
        kspace = crop_readout(sums / np.maximum(counts, 1), encoding.wanted_samples(width))
        return kspace if whitening is None else np.tensordot(whitening[0].astype(np.complex64), kspace, 1)

    def of_item(item: Array) -> Array:
        return imaging & (counters == item).all(axis=1)

    def maps(item: Array) -> Array:
        from vamp_recon.instruments.mri.espirit import calibration_region, espirit

        kspace = gridded(reference & (heads["idx"]["slice"] == item[-1]))
        return espirit(calibration_region(kspace, np.any(kspace, axis=0)), kspace.shape[1:])

    fields: Fields = {
        "y": one_or_stack(len(items), (gridded(of_item(item)) for item in items)),
        "operator": {"kind": "mri", "maps": one_or_stack(len(items), map(maps, items)) if reference.any() else None},
    }
    if whitening is not None:
        lines = np.clip(line_of(np.arange(len(heads))), 0, height - 1)
        averages = np.array([np.bincount(lines[of_item(item)], minlength=height) for item in items])
        variances = whitening[1] / np.maximum(averages, 1)
        alike = np.ptp(averages[averages > 0]) == 0
        fields["noise_var"] = variances.min() if alike else one_or_stack(len(items), variances[:, None, :, None])
        request.notes.append("whitened the coils and set noise_var from the noise scans")
    return fields
