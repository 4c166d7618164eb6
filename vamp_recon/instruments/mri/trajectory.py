"""An ISMRMRD trajectory's unit, which the standard leaves open. It refers to the encoded matrix."""

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.acquisitions import Acquisitions
from vamp_recon.instruments.mri.header import Header, require_plausible

_FARTHEST = 1.6  # times off from the edge of the encoded matrix; its corner is 1.41


def trajectory_scale(header: Header, raw: Acquisitions, notes: list[str]) -> tuple[Array, Shape]:
    """What turns its (ky, kx) into cycles in the field of view that is wanted, and the image's shape."""
    wanted, encoded = (
        np.array([header.number(f"{space}/matrixSize/{axis}") for axis in "yx"])
        for space in ("reconSpace", "encodedSpace")
    )
    require_plausible("reconSpace", wanted[::-1].astype(int).tolist())
    whole, part = np.array([header.lengths(axis) for axis in "yx"]).T
    # The encoded pixels across the wanted field. Without lengths, any more are taken as oversampling.
    pixels = encoded * part / whole if (whole * part).all() else np.minimum(encoded, wanted)
    spokes = len(np.unique(raw.counters["kspace_encode_step_1"][raw.imaging]))
    if encoded[0] in (1, spokes) and np.ptp(pixels / wanted) > 0.02:  # y only counts the readouts
        pixels[0], encoded[0] = (each[1] * wanted[0] / wanted[1] for each in (pixels, encoded))
    require_plausible("encoded matrix, within reconSpace,", pixels[::-1].round().astype(int).tolist())

    some = np.flatnonzero(raw.imaging)[:: raw.imaging.sum() // 64 + 1]
    points = np.vstack([raw.trajectory(int(at))[raw.kept(int(at)), 1::-1] for at in some])
    scales = {
        "cycles a pixel": pixels,
        "radians a pixel": pixels / (2 * np.pi),
        "cycles in the wanted field of view": np.ones(2),
        "cycles in the encoded field of view": pixels / encoded,
        "cycles in the readout's field of view": np.full(2, pixels[1] / encoded[1]),
    }
    reaches = {
        unit: np.linalg.norm(points * scale / pixels * 2, axis=1).max() or np.inf for unit, scale in scales.items()
    }
    # Of units that reach equally far, the right one reaches as far along both axes.
    unevenness = {unit: np.ptp(abs(points * scale / pixels * 2).max(axis=0)) for unit, scale in scales.items()}
    unit = min(scales, key=lambda unit: (round(abs(np.log(reaches[unit])), 1), unevenness[unit]))
    if not 1 / _FARTHEST < reaches[unit] < _FARTHEST:
        raise InputError(
            f"its trajectory reaches {abs(points).max():.4g}, which in no usual unit is the encoded matrix's edge; "
            "store it from -0.5 to 0.5, or import the samples with --coords"
        )
    # siemens_to_ismrmrd stores its spirals negated, and in this unit.
    is_negated = raw.is_siemens and header.text("trajectory") == "spiral" and unit == "cycles a pixel"
    notes.append(f"took the trajectory as {unit}" + ", and negated as siemens_to_ismrmrd stores a spiral" * is_negated)
    shape = np.where(pixels > 1.02 * wanted, pixels, wanted).round().astype(int)
    return scales[unit] * (-1 if is_negated else 1), tuple(shape.tolist())
