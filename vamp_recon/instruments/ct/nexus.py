"""The HDF5 layouts of beamlines: Data Exchange and NXtomo."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field, Group
from vamp_recon.containers.frames import Frames
from vamp_recon.errors import InputError
from vamp_recon.instruments.ct.raw import PROJECTIONS, RawScan, angles_of, attribute, millimetres
from vamp_recon.instruments.request import Request
from vamp_recon.units import length_in

_PROJECTION, _FLAT, _DARK = 0, 1, 2  # NXtomo's image_key
_INSTRUMENT = "measurement/instrument"
_MOST_ASKEW = 0.02  # radians, of a detector
_MOST_MOVED = 2  # pixels, by a stage's jitter or a beam's divergence


def _frames(field: Field) -> Frames:
    if field.ndim != 3:
        raise InputError(f"{field.name} has shape {field.shape}, but must be (frames, rows, detectors)")
    is_sinograms = (axes := attribute(field, "axes")) is not None and axes.word().startswith("y:")
    return Frames(field, ("row", "view", "column") if is_sinograms else PROJECTIONS)


def _at(root: Group, path: str) -> Field | None:
    *groups, name = path.split("/")
    return group.optional(name) if (group := root.group(*groups)) else None


def read_data_exchange(root: Group, scan: Group, request: Request) -> RawScan:
    def field_or_level(name: str, kind: str) -> Frames | float | None:
        """Frames that were not taken are absent or 0, and a constant stands for them."""
        frames = _frames(field) if (field := scan.optional(name)) else None
        if frames and frames.read([0], range(frames.shape[1])).any():
            return frames
        level = _at(root, f"process/acquisition/{kind}_fields/{kind}_field_value")
        return level.scalar() if level else frames

    projections, flats = _frames(scan.field("data")), field_or_level("data_white", "flat")
    if flats is None and "flats" not in request.arrays and not request.values:
        raise InputError("/exchange/data_white is missing; give --flats, or say with --values what the data hold")
    if (angles := angles_of(request, scan.optional("theta"), projections.shape[0], "degrees")) is None:
        raise InputError("/exchange/theta is missing; give the angles with --angles")
    pitch, row_pitch = (millimetres(_at(root, f"{_INSTRUMENT}/detector/actual_pixel_size_{axis}")) for axis in "xy")
    if resolution := millimetres(_at(root, f"{_INSTRUMENT}/detection_system/objective/resolution"), "um"):
        pitch, row_pitch = resolution, None
    return RawScan(
        projections,
        angles,
        flats,
        field_or_level("data_dark", "dark") or 0.0,
        pitch=pitch,
        row_pitch=row_pitch if pitch else None,
        unit="mm" if pitch else None,
    )


def _groups(parent: Group) -> Iterator[Group]:
    for name in parent.names():
        with suppress(InputError):  # a broken link elsewhere in the file is no concern of ours
            if group := parent.group(name):
                yield group


def _detector(entry: Group) -> Group | None:
    """Groups may have any name, so it is told by what it holds."""
    for group in (each for parent in _groups(entry) for each in _groups(parent) if "image_key" in each.names()):
        with suppress(InputError):
            if group.field("data").ndim == 3:
                return group
    # Its frames cannot be read, which is for the reader to say.
    return next(
        (each for parent in _groups(entry) for each in _groups(parent) if {"image_key", "data"} <= set(each.names())),
        None,
    )


def nxtomo_entries(root: Group) -> list[Group]:
    """Entries and subentries that are defined as NXtomo; or else those that look it."""
    entries = [each for entry in _groups(root) for each in (entry, *_groups(entry))]
    defined = [
        each
        for each in entries
        if (name := each.get("definition")) and isinstance(name, Field) and name.word() == "nxtomo"
    ]
    return [each for each in defined or _groups(root) if _detector(each)]


def _flips(detector: Group, request: Request) -> tuple[bool, bool]:
    """Half a turn about the vertical swaps left and right; about the horizontal, up and down; about the beam, both."""
    flips = np.array([bool(field and field.flag()) for field in map(detector.optional, ("y_flipped", "x_flipped"))])
    if turns := detector.group("transformations"):
        flips[:] = False
        for turn in (each for each in map(turns.get, turns.names()) if isinstance(each, Field) and each.size == 1):
            kind, vector, units = (attribute(turn, name) for name in ("transformation_type", "vector", "units"))
            if kind and vector and kind.word() == "rotation":
                angle = turn.scalar() if units and units.word().startswith("rad") else np.deg2rad(turn.scalar())
                if abs(np.sin(angle)) > _MOST_ASKEW and request.lean is None:
                    raise InputError(
                        f"{turn.name} turns the detector by {np.rad2deg(angle):.4g}°, which is no half turn; "
                        "give the rotation axis's angle in the frames with --lean"
                    )
                if np.cos(angle) < -0.999:
                    flips ^= [(True, False), (False, True), (True, True)][int(abs(vector.vector()).argmax())]
    return bool(flips[0]), bool(flips[1])


def _rotation(entry: Group, sample: Group | None, detector: Group, frames: int) -> Field | None:
    """Diamond keeps it only beside the frames, in a group that is named after the detector."""
    if sample and (field := sample.optional("rotation_angle")):
        return field
    plotted = entry.group(detector.name.rpartition("/")[2])
    for name in (each for each in (plotted.names() if plotted else ()) if "theta" in each or "rot" in each):
        with suppress(InputError):
            if plotted and (field := plotted.field(name)).shape == (frames,):
                return field
    return None


def _require_still(sample: Group | None, are_projections: Array, pitch: float | None) -> None:
    for name in (f"{axis}_translation" for axis in "xyz"):
        if (field := sample and sample.optional(name)) and field.shape == are_projections.shape:
            units = attribute(field, "units")
            moved = float(np.ptp(np.nan_to_num(field.numbers()[are_projections])))
            moved *= length_in("mm", units.text() if units else None) or 1
            if moved > _MOST_MOVED * (pitch or 1e-3):
                raise InputError(
                    f"{field.name} moves by {moved:.3g} mm during the scan; helical and shifted scans are not modelled"
                )


def _require_parallel(entry: Group, columns: int, pitch: float) -> None:
    if (field := _at(entry, "instrument/source/distance")) is None or field.size != 1:
        return
    units = attribute(field, "units")
    distance = abs(float(field.numbers().item())) * (length_in("mm", units.text() if units else None) or 0)
    if 0 < _MOST_MOVED * distance < columns**2 / 8 * pitch:
        raise InputError(
            f"{field.name} is {distance:.4g} mm, so the beam is a cone; pass --source-distance, --detector-distance "
            "and --pitch"
        )


def read_nxtomo(entry: Group, request: Request) -> RawScan:
    detector, sample = (
        _detector(entry),
        next((each for each in _groups(entry) if "rotation_angle" in each.names()), None),
    )
    assert detector is not None
    data, sample = _frames(detector.field("data")), entry.group("sample") or sample
    # ESRF's image_key_control tells alignment frames, which image_key lists as projections, from the rest.
    keys = (detector.optional("image_key_control") or detector.field("image_key")).integers()
    if (
        len(keys) != data.shape[0]
        or _PROJECTION not in keys
        or not (_FLAT in keys or "flats" in request.arrays or request.values)
    ):
        raise InputError(
            f"{detector.name}/image_key must mark all {data.shape[0]} frames, with projections (0) and flats (1)"
        )
    projections, flats, darks = (
        Frames(data.field, data.axes, np.flatnonzero(keys == key)) for key in (_PROJECTION, _FLAT, _DARK)
    )
    if (
        angles := angles_of(request, _rotation(entry, sample, detector, len(keys)), projections.shape[0], "degrees")
    ) is None:
        raise InputError(f"{entry.name}/sample/rotation_angle is missing; give the angles with --angles")
    view, centre = detector.optional("field_of_view"), detector.optional("x_rotation_axis_pixel_position")
    is_at_the_sample = sample and millimetres(sample.optional("x_pixel_size")) and not request.source_distance
    holder = sample if sample and is_at_the_sample else detector  # a cone's pitch is the detector's own
    pitch, row_pitch = (millimetres(holder.optional(f"{axis}_pixel_size")) for axis in "xy")
    _require_still(sample, keys == _PROJECTION, pitch)
    if pitch and not request.source_distance:
        _require_parallel(entry, data.shape[2], pitch)
    # The standard has a column there, ESRF an offset from the middle, and Diamond NaN.
    stated = float(centre.numbers().flat[0]) if centre else np.nan
    centres = tuple(each for each in (stated, (data.shape[2] - 1) / 2 + stated) if 0 <= each <= data.shape[2] - 1)
    return RawScan(
        projections,
        angles[keys == _PROJECTION] if len(angles) == len(keys) else angles,
        flats if flats.shape[0] else None,
        darks if darks.shape[0] else 0.0,
        centres=centres,
        is_offset=view is not None and view.word() == "half",
        flips=_flips(detector, request),
        pitch=pitch,
        row_pitch=row_pitch if pitch else None,
        unit="mm" if pitch else None,
    )
