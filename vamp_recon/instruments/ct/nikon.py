"""Nikon's cone-beam scans: settings in NAME.xtekct, and shading-corrected projections whose air reads WhiteLevel."""

import configparser
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from vamp_recon.containers.fields import ArrayField
from vamp_recon.containers.frames import Frames
from vamp_recon.containers.paths import files_named, is_many, require_even_numbering
from vamp_recon.errors import InputError, listed
from vamp_recon.instruments.ct.angle_lists import angles_in
from vamp_recon.instruments.ct.raw import NEGLIGIBLE, PROJECTIONS, RawScan, angles_of
from vamp_recon.instruments.request import Request
from vamp_recon.units import length_in

_JITTER = 0.1  # degrees


def settings_file(path: Path) -> Path | None:
    """The one that a source names, or that lies beside its pictures."""
    if not is_many(path):
        return path if path.suffix.lower() == ".xtekct" else None
    folder = path if path.is_dir() else path.parent
    found = sorted(each for each in folder.glob("[!.]*") if each.suffix.lower() == ".xtekct")
    if len(found) > 1:
        raise InputError(
            f"lies beside several Nikon settings, {listed([each.name for each in found])}; give one as the source"
        )
    return found[0] if found else None


class _Settings:
    def __init__(self, path: Path) -> None:
        self._path, parser = path, configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
        try:
            parser.read_string(path.read_text("utf-8-sig", "replace"))
            self._scan = parser["XTekCT"]
        except (configparser.Error, KeyError) as error:
            raise InputError(f"{path} is not a Nikon scan's settings ({error})") from error

    def text(self, name: str) -> str:
        return self._scan.get(name) or ""

    def number(self, name: str, default: float | None = None) -> float:
        try:
            return float(self.text(name) or str(default))
        except ValueError:
            raise InputError(f"{self._path} needs a number for {name}, but has {self.text(name)!r}") from None


def _projections(path: Path, settings: _Settings, request: Request) -> list[Path]:
    if is_many(request.path) and not request.path.is_dir():
        return request.pictures(request.source)
    stated = PureWindowsPath(settings.text("InputFolderName"))
    folder = path.parent.joinpath(*stated.parts[-1:] if stated.anchor else stated.parts)  # a drive is the scanner's own
    if not folder.is_dir() and not stated.anchor:
        raise InputError(f"{path} has InputFolderName={stated}, but there is no such folder beside it")
    folder = folder if folder.is_dir() else path.parent
    ending = re.compile(rf"{re.escape(settings.text('InputSeparator') or '_')}\d{{4,}}\.tiff?$", re.IGNORECASE)
    numbered = [each for each in files_named(folder) if ending.search(each.name)]
    name = settings.text("InputName") or settings.text("Name")
    if not (paths := [each for each in numbered if ending.sub("", each.name) == name] or numbered):
        raise InputError(f"{folder} holds no projections that are named as {name or 'NAME'}_0001.tif is")
    return paths


def _require_even_steps(path: Path, step: float) -> None:
    """The scanner also lists the angles that it reached, whose start and sign are not those of its settings."""
    for each in filter(Path.is_file, (path.with_suffix(".ang"), path.with_name("_ctdata.txt"))):
        try:
            reached = np.unwrap(angles_in(each)[0], period=360)
        except InputError:  # it was not asked for
            continue
        if abs(abs(reached - reached[0]) - abs(step) * np.arange(len(reached))).max() > max(abs(step) / 2, _JITTER):
            raise InputError(
                f"{each} lists other angles than AngularStep={step:g} gives; pass --angles with that file, or as A:B"
            )


def read_nikon(path: Path, request: Request) -> RawScan:
    """The signs are those of CIL's reader. The stage turns against our angles, and row 0 is at the top."""
    settings = _Settings(path)
    number = settings.number
    request.also_read.append(path)
    field, count = request.open_pictures(paths := _projections(path, settings, request)), number("Projections")
    if field.ndim != 3 or field.shape[0] not in (count, count + 1):  # a last one may repeat the first
        raise InputError(f"{path} tells of {count:g} projections, but {field.name} have shape {field.shape}")
    require_even_numbering(paths, "correct the settings")
    views, rows, columns = field.shape
    for name, length in ("DetectorPixelsY", rows), ("DetectorPixelsX", columns):
        if number(name, length) != length:
            raise InputError(
                f"{path} has {name}={number(name):g}, but the projections have {length}; were they binned?"
            )
    if not (mm := length_in("mm", settings.text("Units") or "mm")):
        raise InputError(f"{path} has Units={settings.text('Units')}, which is no length that is known")
    source, detector, pitch = map(number, ("SrcToObject", "SrcToDetector", "DetectorPixelSizeX"))
    if min(source, detector, pitch) <= 0:
        raise InputError(f"{path} needs SrcToObject, SrcToDetector and DetectorPixelSizeX above 0")
    if abs(number("DetectorPixelSizeY", pitch) / pitch - 1) * rows / 2 > NEGLIGIBLE:
        raise InputError(
            f"{path} has another DetectorPixelSizeY than DetectorPixelSizeX; cone beam needs square pixels"
        )
    if (
        abs(np.sin(np.deg2rad(tilt := number("ObjectTilt", 0)))) * max(rows, columns) ** 2 / 4 * pitch / detector
        > NEGLIGIBLE
    ):
        raise InputError(
            f"{path} has ObjectTilt={tilt:g}; an axis that tilts along the beam (laminography) is not modelled"
        )

    if "angles" not in request.arrays:
        _require_even_steps(path, number("AngularStep"))
    stage = ArrayField(path.name, number("InitialAngle", 0) + number("AngularStep") * np.arange(views))
    angles = angles_of(request, stage, views, "degrees")
    assert angles is not None
    # Older files place the axis by where it crosses the detector's top and bottom.
    top, bottom = number("CentreOfRotationTop", 0), number("CentreOfRotationBottom", 0)
    shift = number("ObjectOffsetX", (top + bottom) / 2 * source / detector) * detector / source
    lean = np.deg2rad(number("ObjectRoll", -np.rad2deg(np.arctan2(top - bottom, rows * pitch))))
    foot = (
        (rows - 1) / 2 + number("DetectorOffsetY", 0) / pitch,
        (columns - 1) / 2 - number("DetectorOffsetX", 0) / pitch,
    )
    raw = RawScan(Frames(field, PROJECTIONS), -angles, number("WhiteLevel"), states_direction=True, foot=foot)
    return replace(
        raw,
        centres=(foot[1] + shift / pitch,) * bool(shift or number("DetectorOffsetX", 0)),
        lean=float(lean) or None,
        distances=(source * mm, detector * mm),
        pitch=pitch * mm,
        unit="mm",
    )
