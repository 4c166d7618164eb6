"""`vamp-recon check`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import show, show_json
from vamp_recon.errors import InputError


@click.command("check")
@click.argument("problem", type=options.FILE)
@options.reading
@options.json_flag
def command(problem: Path, as_json: bool, **given: Any) -> None:
    """Describe PROBLEM, check every item, and test its adjoint."""
    from math import prod

    from vamp_recon.files.problem_file import ProblemFile
    from vamp_recon.instruments.prepare import correction_names
    from vamp_recon.instruments.registry import instrument_of
    from vamp_recon.operators.adjoint_test import TOLERANCE, adjoint_mismatch

    with ProblemFile(problem, options.read_options(given)) as file:
        for item in reversed(range(file.items)):
            try:
                operator = file.problem(item).operator
                file.truth(item)
            except InputError as error:
                raise InputError(f"{error} (in item {item})" if file.is_batch else str(error)) from error
        mismatch = adjoint_mismatch(operator)
    if not mismatch <= TOLERANCE:
        raise InputError(f"{problem}: /operator fails the adjoint test, by {mismatch:.2g}")
    facts = {
        "kind": file.kind,
        "slabs" if file.slabs else "items": file.items,
        "signal_shape": file.signal_shape,
        "axes": ",".join(file.space.axes),
        "signal": "complex" if file.is_complex else "nonnegative" if file.nonnegative else "real",
        "y_shape": file.data_shape,
        "measurements": prod(operator.measurement_shape),
        "sampling_ratio": round(prod(operator.measurement_shape) / operator.space.size, 4),
        **instrument_of(file.kind).describe(operator),
        "noise_model": file.noise_model,
        "noise_var": "given" if file.has_noise_var else "to be estimated",
        "x_true": "given" if file.has_truth else "absent",
        "corrections": ",".join(correction_names(file.kind)) or "none",
        "linear_step": "CG" if operator.gram_eigenvalues() is None else "exact",
        "adjoint_test": "passed",
        "adjoint_mismatch": float(f"{mismatch:.2g}"),
    }
    if as_json:
        show_json(facts)
    else:
        show("\n".join(f"{name.replace('_', ' '):<19} {value}" for name, value in facts.items()))
