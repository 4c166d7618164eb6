"""Every kind with every optional field: a sound estimate, or a refusal that names the field."""

from dataclasses import replace

import numpy as np
import pytest
from phantoms import blobs
from support import instrument, measured, nmse_db, noise, picture, save, solved_file

import vamp_recon as vr
from vamp_recon.instruments.registry import KINDS
from vamp_recon.instruments.simulation import Design, measure

pytestmark = pytest.mark.usefixtures("folder")
DESIGNS = {kind: (kind, {"shape": (12, 16, 16) if kind == "cone" else (36, 40)}) for kind in KINDS} | {
    "one coil": ("mri", {"shape": (36, 40), "coils": 1}),
    "mri volume": ("mri", {"shape": (12, 16, 16)}),
    "mri series": ("mri", {"shape": (5, 24, 24), "is_series": True}),
    "nufft series": ("nufft", {"shape": (5, 24, 24), "is_series": True}),
}
FIELDS = ("real", "nonnegative", "noise_var", "variances", "photons", "x_true", "crop", "spacing", "batch", "all")


def with_field(fields, name, x):
    y, operator = fields["y"], fields["operator"]
    if name == "all":
        for each in ("nonnegative", "variances", "spacing", "batch"):
            fields = with_field(fields, each, x)
        return fields
    return (
        fields
        | {
            "real": {"real": True},
            "nonnegative": {"nonnegative": True},
            "noise_var": {"noise_var": fields["true_var"]},
            "variances": {"noise_var": fields["true_var"] * np.linspace(0.8, 1.25, y.size).reshape(y.shape)},
            "photons": {"noise_model": "photons", "flat": 1e9},
            "x_true": {"x_true": x},
            "crop": {"operator": operator | {"crop": np.subtract(x.shape[-2:], 4)}},
            "spacing": {"operator": operator | {"spacing": np.arange(x.ndim, 0, -1.0).clip(max=1.5)}},
            "batch": {
                "y": np.stack([y, y])[:, None] if y.ndim == 2 and operator["kind"] == "mri" else np.stack([y, y]),
                "noise_var": np.ravel(fields.get("noise_var", fields["true_var"]))[0],
            },
        }[name]
    )


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("name", DESIGNS)
def test_every_kind_takes_every_optional_field(name, field):
    kind, design = DESIGNS[name]
    x = blobs(np.random.default_rng(0), *design["shape"]) / 20
    fields = measure(kind, Design(**{"sampling": 0.6, "coils": 3, **design}), x[None], 35)
    fields["true_var"], _ = fields.pop("noise_var"), fields.pop("x_true")
    vr.write_problem("a.h5", with_field(fields, field, x))
    if field == "photons" and kind not in ("radon", "fan", "cone", "convolution"):
        with pytest.raises(vr.InputError, match="noise_model"):
            solved_file()
        return
    result = solved_file(error_map=field == "all", holdout=0.1 * (field == "all"))
    assert result.status == "converged" and nmse_db(result.x, x[..., 2:-2, 2:-2] if field == "crop" else x) < -10
    assert field not in ("real", "nonnegative", "all") or result.x.dtype.kind == "f"
    assert field not in ("nonnegative", "all") or result.x.min() >= 0


@pytest.mark.parametrize("flag", ["real", "nonnegative"])
def test_a_real_signal_under_a_complex_matrix(rng, flag):
    x, matrix = picture(36, 40), noise(rng, (900, 1440), True)
    operator = {"kind": "matrix", "matrix": matrix, "shape": x.shape}
    result = solved_file(save("a.h5", {"y": matrix @ x.ravel(), flag: True, "operator": operator}))
    assert result.x.dtype.kind == "f" and nmse_db(result.x, x) < -20


@pytest.mark.parametrize(("kind", "sampling"), [("mri", 0.4), ("nufft", 0.5), ("radon", 0.6), ("matrix", 0.5)])
def test_a_reused_reconstructor_gives_the_bits_of_a_fresh_one(rng, kind, sampling):
    x, reused = blobs(rng, 48, 48), vr.Reconstructor()
    operator = (
        vr.DenseMatrix(noise(rng, (1100, x.size)), x.shape)
        if kind == "matrix"
        else instrument(rng, kind, x.shape, sampling, coils=3)
    )
    first, second = measured(rng, operator, x, 30), measured(rng, operator, picture(48, 48), 20)
    loud = np.eye(len(first.y))[0].reshape(-1, *[1] * (first.y.ndim - 1)) * 20 * first.noise_var**0.5
    uneven = replace(first, y=first.y + loud * noise(rng, first.y.shape, operator.is_complex) * (first.y != 0))
    for problem in (
        first,
        *(replace(each, noise_var=None) for each in (uneven, second)),
        second,
        replace(first, real=True),
    ):
        assert np.array_equal(reused(problem).x, vr.reconstruct(problem).x)
