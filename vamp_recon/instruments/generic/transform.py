"""Rows of a fast transform, with optional coding."""

import numpy as np

from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.operators.base import Operator
from vamp_recon.operators.transform import Transform
from vamp_recon.recon.scan import Traits


def read(context: Context) -> Reading:
    fields, shape = context.fields, context.shape(required=True)
    assert shape is not None
    permutation, signs, gains = map(fields.optional, ("permutation", "signs", "gains"))
    codes = None
    if signs is not None:
        codes = signs.finite().ravel("F" if context.column_major else "C") if signs.shape == shape else signs.vector()
    rows = fields.field("rows")
    if rows.dtype.kind == "b":
        raise InputError("/operator/rows holds true and false, but must list the indices of the rows that are kept")
    operator = Transform(
        fields.field("transform").word(),
        shape,
        rows.integers(),
        permutation.integers() if permutation else None,
        codes,
        gains.vector() if gains else None,
        context.column_major,
    )
    return shared(context, operator)


def simulate(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    """A randomly coded DCT with geometric singular values, which stands in for a Haar matrix."""
    count = design.count(design.size)
    gains = np.geomspace(1, 1 / design.condition, count)
    fields: Fields = {
        "transform": "dct",
        "shape": design.shape,
        "rows": rng.permutation(design.size)[:count].astype(np.int32),
        "signs": rng.choice(np.array([-1, 1], np.int8), design.size),
        "gains": gains * np.sqrt(design.size / np.sum(gains**2)) if design.condition > 1 else None,
    }
    return fields, Transform(**fields)


INSTRUMENT = Instrument(
    read, lambda operator: Traits(looks_random=operator.is_coded), simulations={"transform": Simulation(simulate, 0.2)}
)
