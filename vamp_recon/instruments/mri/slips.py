"""Slips in an MRI scan's coil maps that people make."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vamp_recon.operators.coils import CoilOperator
from vamp_recon.recon.scan import Scan

CAUSES = "the coil maps, any trajectory, the field of view, and whether the patient moved"


def slips(scan: Scan) -> Iterator[tuple[str, Scan]]:
    operator = scan.operator
    assert isinstance(operator, CoilOperator)
    if (maps := operator.maps) is None or operator.has_estimated_maps or operator.is_unfolded:
        return
    others = {
        "mirrored along x": maps[..., ::-1],
        "mirrored along y": maps[..., ::-1, :],
        "turned by 180°": maps[..., ::-1, ::-1],
    }
    others |= {"transposed": maps.swapaxes(-1, -2)} if maps.shape[-1] == maps.shape[-2] else {}
    others |= {"conjugated": maps.conj()} if operator.mixing is None else {}
    for how, each in others.items():
        traits = replace(scan.traits, support=np.broadcast_to(each.any(axis=0), operator.signal_shape))
        yield f"the coil maps are {how}", replace(scan, operator=operator.with_maps(each.copy()), traits=traits)
