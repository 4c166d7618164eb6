"""MRC files, as the 2014 standard and IMOD each write them."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.planes import UNNAMED, Planes
from vamp_recon.errors import InputError

_IMOD_STAMP, _IMOD_OFFSET, _SIGNED_BYTES = 1146047817, 152, 1  # the stamp is followed by IMOD's flags


def _byte_decoder(header: Any) -> Callable[[Array], Array]:
    """IMOD's bytes run from 0 to 255, and are stored less 128 if a flag says so. The standard's are signed."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_OFFSET)
    if stamp == _IMOD_STAMP and flags & _SIGNED_BYTES:
        return lambda stored: stored.view(np.uint8) ^ np.uint8(128)
    is_unsigned = stamp == _IMOD_STAMP or header.dmax > 127 or (header.nversion < 20140 and header.dmin >= 0)
    return lambda stored: stored.view(np.uint8) if is_unsigned else stored


def mrc_planes(path: Path, files: ExitStack) -> Planes:
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        file = files.enter_context(mrcfile.mmap(path, permissive=True))  # older files lack "MAP " and the machine stamp
    if file.data is None or not file.data.size:
        raise ValueError(complaints[-1].message if complaints else "it holds no values")
    header, data = file.header, file.data.reshape(-1, *file.data.shape[-2:])
    if (order := (int(header.mapc), int(header.mapr), int(header.maps))) not in ((1, 2, 3), (0, 0, 0)):
        raise InputError(f"its axes are stored in the order {order} (mapc, mapr, maps); save it in the order (1, 2, 3)")
    with np.errstate(all="ignore"):
        sizes = {axis: float(file.voxel_size[axis]) for axis in "zyx"}
    return Planes(
        [partial(data.__getitem__, at) for at in range(len(data))],
        (len(data),) * (len(data) > 1),
        (UNNAMED,) * (len(data) > 1),
        [path],
        {
            axis: float(f"{size:.7g}") / 1e4 for axis, size in sizes.items() if 0 < size < np.inf and size != 1
        },  # 1 is unset
        tuple(label.decode(errors="replace") for label in header.label[: header.nlabl]),
        _byte_decoder(header) if header.mode == 0 else lambda stored: stored.astype(stored.dtype.newbyteorder("=")),
    )
