"""TIFF files, with the axes and the pixel size that OME and ImageJ give them."""

import struct
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from vamp_recon import memory
from vamp_recon.arrays import Array
from vamp_recon.containers.planes import UNNAMED, Planes
from vamp_recon.errors import InputError
from vamp_recon.units import length_in

_AXES = {"T": "t", "C": "c", "Z": "z", "R": "item", "M": "item", "Q": UNNAMED, "I": UNNAMED, "S": UNNAMED}
_DESCRIPTION = 270  # a tag
_STEPS = {1: (1, 1), 2: (1, -1), 3: (-1, -1), 4: (-1, 1)}  # along the rows and the columns, by the Orientation tag


def _require_whole(file: tifffile.TiffFile) -> None:
    """The library reads a file that is cut short as one with fewer pictures."""
    count, handle, layout = len(file.pages), file.filehandle, file.tiff
    if count:
        handle.seek(file.pages.next_page_offset or 0)
    if (
        not count
        or struct.unpack(layout.offsetformat, handle.read(layout.offsetsize).ljust(layout.offsetsize, b"?"))[0]
    ):
        raise InputError(f"is cut short or damaged: only {count} of its pictures can be found")
    # OME keeps its axes in the description, at the file's end, and a tag that points beyond that is dropped.
    handle.seek(file.pages.first.offset)
    (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    codes = [struct.unpack(layout.tagformat1, handle.read(layout.tagsize)[:4])[0] for _ in range(tags)]
    if _DESCRIPTION in codes and _DESCRIPTION not in file.pages.first.tags:
        raise InputError("is cut short or damaged: its description cannot be read")
    if (stated := (file.imagej_metadata or {}).get("images", 0)) > sum(prod(each.shape[:-2]) for each in file.series):
        raise InputError(f"is cut short: its header tells of {stated} pictures")


def _microns(file: tifffile.TiffFile, is_one_of_many: bool) -> dict[str, float]:
    """A plain TIFF's resolution is most often a printer's, and so is not taken for the sample's."""
    steps: dict[str, tuple[Any, str | None]] = {}
    if (text := file.pages.first.description).rstrip().endswith("OME>"):
        found = [
            {axis: (each.get(f"PhysicalSize{axis}"), each.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"}
            for each in ElementTree.fromstring(text).findall("{*}Image/{*}Pixels")
        ]
        if not is_one_of_many and any(each != found[0] for each in found):
            raise InputError("its series differ in their pixel size; save each in a file of its own")
        steps = dict(found[0]) if found else {}
    elif stated := file.imagej_metadata:
        sizes = stated.get("spacing"), *(each and 1 / each for each in file.pages.first.resolution[::-1])
        steps = {
            axis: (size, str(stated.get(f"{axis.lower()}unit", stated.get("unit"))))
            for axis, size in zip("ZYX", sizes, strict=True)
        }
    microns = {
        axis.lower(): abs(float(size or 0)) * (length_in("um", unit) or 0) for axis, (size, unit) in steps.items()
    }
    return {axis: size for axis, size in microns.items() if size > 0}


def _readers(file: tifffile.TiffFile, series: Any) -> list[Callable[[], Array]]:
    count = prod(series.shape[:-2])
    if len(series) == count:
        pages = list(series)
        if None in pages:
            raise InputError(f"lacks {pages.count(None)} of the {count} pictures that its header tells of")
        return [page.asarray for page in pages]
    if series.dataoffset is None:
        memory.require(file.filename, 2 * series.nbytes)
    values = series.asarray(
        out=None if series.dataoffset is None else "memmap"
    )  # ImageJ keeps a large stack in one page
    return [partial(values.reshape(count, *series.shape[-2:]).__getitem__, at) for at in range(count)]


def _upright(read: Callable[[], Array], steps: tuple[int, int]) -> Array:
    return read()[:: steps[0], :: steps[1]]


def tiff_planes(path: Path, files: ExitStack, is_one_of_many: bool) -> Planes:
    """One of many files is read alone, although its OME header may tell of the others."""
    try:
        file = files.enter_context(tifffile.TiffFile(path, is_ome=False if is_one_of_many else None))
        _require_whole(file)
        first, microns = file.series[0], _microns(file, is_one_of_many)
    except (struct.error, ElementTree.ParseError) as error:
        raise ValueError(error) from error
    if not first.axes.endswith("YX"):
        raise InputError(f"has the axes {first.axes}, as a colour picture has; save each channel as grey planes")
    if (orientation := file.pages.first.tags.valueof("Orientation", 1) or 1) not in _STEPS:
        raise InputError(f"its Orientation tag is {int(orientation)}, which swaps rows and columns; save it upright")
    readers = [partial(_upright, read, _STEPS[orientation]) for each in file.series for read in _readers(file, each)]
    lengths, axes = first.shape[:-2], tuple(_AXES.get(axis, "item") for axis in first.axes[:-2])
    if len(file.series) > 1 and first.kind != "ome":  # pages that were appended one at a time
        lengths, axes = (len(readers),), (UNNAMED,)
    elif len(file.series) > 1:
        if any((each.shape, each.axes) != (first.shape, first.axes) for each in file.series):
            raise InputError("its series differ in shape; save each in a file of its own")
        lengths, axes = (len(file.series), *lengths), ("item", *axes)
    handles = {page.parent.filehandle for each in file.series if each.is_multifile for page in each if page is not None}
    for handle in handles - {file.filehandle}:
        handle.open()
        files.callback(handle.close)
    kept = [at for at, length in enumerate(lengths) if length > 1 or (first.kind == "shaped" and len(lengths) == 1)]
    paths = [path, *(Path(handle.path) for handle in handles)]
    lengths, axes = tuple(lengths[at] for at in kept), tuple(axes[at] for at in kept)
    return Planes(readers, lengths, axes, paths, microns, is_flipped=orientation != 1)
