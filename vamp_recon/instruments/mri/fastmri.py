"""fastMRI HDF5: `kspace` is (slices, [coils,] readout, phase), and is 0 where it was not sampled."""

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Group
from vamp_recon.containers.hdf5_fields import DatasetField
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.mri.header import Grids, Header
from vamp_recon.instruments.request import Request


def is_fastmri(root: Group) -> bool:
    marks = ("ismrmrd_header", "reconstruction_rss", "reconstruction_esc", "acquisition")
    kspace, mask = root.optional("kspace"), root.optional("mask")
    if kspace is None or "maps" in root.names() or (mask is not None and mask.ndim > 1):
        return False
    return (kspace.ndim == 4 and isinstance(kspace, DatasetField) and not kspace.reversed) or any(
        name in root.names() for name in marks
    )


def read_fastmri(root: Group, request: Request) -> Fields:
    request.allow_only("fastMRI", "slices", "mask")
    kspace, header = root.field("kspace"), root.optional("ismrmrd_header")
    if kspace.ndim not in (3, 4):
        raise InputError(f"/kspace has shape {kspace.shape}, but fastMRI's is (slices, [coils,] readout, phase)")
    kept = request.chosen("slices", kspace.shape[0])
    grids = Grids(parsed := Header(header.text() if header else "<none/>"), kspace.shape[:-3:-1])
    mask = request.optional("mask") or root.optional("mask")
    if mask is not None and mask.shape not in (kspace.shape[-1:], kspace.shape[-2:], (1, kspace.shape[-1])):
        raise InputError(f"the mask has shape {mask.shape}, but needs (phase,) or (readout, phase) of {kspace.shape}")
    sampled = True if mask is None else mask.mask()

    def read(index: int) -> Array:
        coils = kspace.numbers(index).reshape(-1, *kspace.shape[-2:]) * sampled
        return grids.resampled(coils.swapaxes(1, 2)).swapaxes(1, 2)

    # No mask is written: fastMRI's covers the zero padding too, and the non-zero samples are the true one.
    operator = {
        "kind": "mri",
        "crop": grids.wanted[::-1],
        "spacing": grids.spacing[::-1] if all(grids.spacing) else None,
    }
    geometry = (
        {"unit": "mm", "slice_spacing": parsed.lengths("z")[1] * kept.step or None} if all(grids.spacing) else None
    )
    return {"y": one_or_stack(len(kept), map(read, kept)), "operator": operator, "geometry": geometry}
