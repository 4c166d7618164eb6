"""K-space and what goes with it, as plain arrays."""

from vamp_recon.containers.fields import Group
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.request import Request


def read_kspace(root: Group, request: Request) -> Fields:
    request.allow_only("k-space", "maps", "mask", "coords", "shape")
    kspace, _ = request.array(request.source, "kspace")
    maps, mask, coords = (request.optional(name) or root.optional(name) for name in ("maps", "mask", "coords"))
    operator: Fields = {"kind": "mri", "maps": maps and maps.numbers(), "mask": mask and mask.mask()}
    if coords is not None:
        stored = root.optional("shape")
        shape = request.shape or (stored.integers() if stored else maps.shape[-2:] if maps else None)
        if shape is None:
            raise InputError("non-Cartesian k-space needs the image's size; pass --shape NY,NX")
        operator = {"kind": "nufft", "maps": operator["maps"], "coords": coords.reals(), "shape": shape}
    return {"y": kspace.numbers(), "operator": operator}
