"""Raw MRI files, written by the ISMRMRD library."""

from pathlib import Path

import ismrmrd
import numpy as np


def _space(name, shape, millimetres):
    z, y, x = (1, *shape)[-3:]
    depth, height, width = (5, *(millimetres or [2 * each for each in shape]))[-3:]
    return (
        f"<{name}><matrixSize><x>{x}</x><y>{y}</y><z>{z}</z></matrixSize>"
        f"<fieldOfView_mm><x>{width}</x><y>{height}</y><z>{depth}</z></fieldOfView_mm></{name}>"
    )


def write_raw(readouts, shape, trajectory="cartesian", extra="", vendor="", encoded_mm=None, recon=None):
    """From pairs of samples and what their header sets. By default voxels are 2 mm, and a slice is 5 mm thick.

    `recon` is another shape and field of view than the encoded ones.
    """
    spaces = _space("encodedSpace", shape, encoded_mm) + _space("reconSpace", *(recon or (shape, encoded_mm)))
    Path("raw.h5").unlink(missing_ok=True)
    with ismrmrd.Dataset("raw.h5") as file:
        file.write_xml_header(
            '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><acquisitionSystemInformation><systemVendor>'
            f"{vendor}</systemVendor></acquisitionSystemInformation><encoding>{spaces}"
            f"<trajectory>{trajectory}</trajectory>{extra}</encoding></ismrmrdHeader>"
        )
        for samples, counters in readouts:
            given = dict(counters)
            acquisition = ismrmrd.Acquisition.from_array(samples, given.pop("traj", None), center_sample=shape[-1] // 2)
            acquisition.position[:] = given.pop("position", (0, 0, 0))
            acquisition.read_dir[:], acquisition.phase_dir[:], acquisition.slice_dir[:] = given.pop("axes", np.eye(3))
            for name, value in given.items():
                setattr(acquisition.idx, name, value)
            file.append_acquisition(acquisition)
    return "raw.h5"


def rows_of(kspace, kept, **given):
    return [(kspace[:, line], {"kspace_encode_step_1": line, **given}) for line in np.flatnonzero(kept)]
