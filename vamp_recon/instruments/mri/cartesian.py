"""The kind `mri`."""

import numpy as np

from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.mri import arrays, bart, coils, fastmri, ismrmrd, reading
from vamp_recon.instruments.request import Request, is_cfl
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.mri import Mri


def simulate(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    """Points of k-space at a density that falls from a fully sampled centre."""
    down, across = np.meshgrid(*(abs(np.arange(n) - n // 2) / n for n in design.plane()), indexing="ij")
    priority = rng.random(design.shape) * (np.hypot(down, across) + 0.02) ** 1.5 * (np.maximum(down, across) > 0.07)
    fields: Fields = {"mask": priority <= np.quantile(priority, design.sampling), "maps": coils.simulated_maps(design)}
    return fields, Mri(**fields)


def import_from(request: Request) -> Fields | None:
    """Any raw MRI scan, with or without a trajectory."""
    if is_cfl(request.path):
        return bart.read_bart(request.path, request)
    if (root := request.root) is None or root.group("exchange") is not None:
        return None
    if fastmri.is_fastmri(root):
        return fastmri.read_fastmri(root, request)
    if root.get("kspace") is not None or request.arrays.keys() & {"maps", "mask", "coords"}:
        return arrays.read_kspace(root, request)
    if (dataset := root.group(request.variable or "dataset")) is not None and "xml" in dataset.names():
        return ismrmrd.read_ismrmrd(dataset, request)
    return None


INSTRUMENT = Instrument(
    reading.mri,
    coils.traits,
    coils.CORRECTIONS,
    coils.estimate_noise,
    coils.noise_in,
    noise_shows=True,
    simulations={"mri": Simulation(simulate, 0.25, stored_as=np.complex64)},
    import_from=import_from,
)
