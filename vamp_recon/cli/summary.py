"""What `run` and `merge` say of a result, and the exit status that goes with it."""

from collections import Counter
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from vamp_recon.cli.console import say, show_json
from vamp_recon.cli.main import ITERATION_FAILED
from vamp_recon.files.result_file import ResultFile
from vamp_recon.recon.result import UNTRUSTED

_MOST_LISTED = 10


def _priors(file: ResultFile) -> list[str]:
    """The one that each item ended on."""
    items = file.log["item"]
    return list(file.log["denoiser"][np.diff(items, append=-1) != 0].tolist())


def _figures(file: ResultFile) -> dict[str, Any]:
    log = file.log
    figures: dict[str, Any] = {"status": file.status, "output": str(file.path), "iterations": len(log["item"])}
    if file.is_batch:
        failed = [item for item, status in zip(file.items, file.statuses, strict=True) if status in UNTRUSTED]
        figures["estimated_nmse_db"] = max((each for each in file.estimated_nmse_db if each == each), default=None)
        figures["misfit"] = max((each for each in file.misfits if each == each), default=None)
        figures["priors"] = Counter(_priors(file))
        return figures | {"items": len(file.items), "item_statuses": Counter(file.statuses), "failed_items": failed}
    finals = [name for name in ("operator_calls", "seconds", "nmse_db", "holdout_error") if len(log.get(name, ()))]
    figures |= {"estimated_nmse_db": file.estimated_nmse_db[0], "prior": next(iter(_priors(file)), None)}
    figures |= {"misfit": file.misfits[0] if np.isfinite(file.misfits[0]) else None, "fitted": list(file.fitted(0))}
    figures["candidates"] = [
        {name: value if value != inf else None for name, value in zip(file.candidates, row, strict=True)}
        for row in zip(*(column.tolist() for column in file.candidates.values()), strict=True)
    ]
    return figures | {"noise_var": file.noise_vars[0]} | {name: log[name][-1].item() for name in finals}


def report(path: Path, as_json: bool) -> int:
    with ResultFile(path) as file:
        figures = _figures(file)
    for note in file.notes:
        say(note if "Warning: " in note else f"Note: {note}")
    problems = [
        f"item {item}: {text}" if file.is_batch else text
        for item, text in zip(file.items, file.messages, strict=True)
        if text
    ]
    for problem in problems[:_MOST_LISTED]:
        say(f"Error: {problem}")
    if "max-iterations" in file.statuses:
        say("Warning: stopped at --max-iter before settling, so the estimate may be short of its best")
    if file.is_batch:
        counts = ", ".join(f"{count} {status}" for status, count in figures["item_statuses"].items())
        worst = figures["estimated_nmse_db"]
        ending = "" if worst is None else f"; estimated NMSE {worst:.1f} dB at worst"
        say(
            f"{path}: {len(file.items)} {'items' if file.has_item_axis else 'slabs'}"
            f"{': ' if counts else ''}{counts}{ending}"
        )
    else:
        details = {
            "seconds": " in {:.3g} s",
            "prior": "; prior {}" if figures["prior"] != "fbp" else "; FBP",
            "noise_var": "; noise variance {:.3g}",
        }
        details |= {"estimated_nmse_db": "; estimated NMSE {:.1f} dB", "nmse_db": "; true NMSE {:.2f} dB"}
        details["holdout_error"] = "; held-out error {:.3g}"
        ending = "".join(text.format(figures[name]) for name, text in details.items() if figures.get(name) is not None)
        say(
            f"{path}: {file.status} after {figures['iterations']} iteration{'s' * (figures['iterations'] != 1)}{ending}"
        )
    if as_json:
        show_json(figures | {"message": problems[0] if problems else "", "notes": file.notes})
    return ITERATION_FAILED if file.status in UNTRUSTED else 0
