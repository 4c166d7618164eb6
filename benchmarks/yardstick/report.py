"""The yardstick's figures, for one or more sets of records on the same problems."""

from collections import defaultdict

import numpy as np

from benchmarks.yardstick.measure import Record

GOOD_ENOUGH_DB = -35.0  # nothing is gained beyond it


def _clipped(decibels: float) -> float:
    return max(decibels, GOOD_ENOUGH_DB)


def _figures(records: list[Record], best: dict[tuple[str, int], float]) -> list[str]:
    errors = np.array([_clipped(each.error_db) for each in records])
    lost = np.sort(errors - [best[each.family, each.seed] for each in records])
    optimism = np.array(
        [_clipped(each.error_db) - _clipped(each.estimated_db) for each in records if each.estimated_db is not None]
    )
    return [
        f"{len(records)}",
        f"{errors.mean():.2f}",
        f"{lost.mean():.2f}",
        f"{lost[-max(len(lost) // 10, 1) :].mean():.2f}",
        f"{np.mean(abs(optimism) <= 4):.1%}" if optimism.size else "",
        f"{np.mean(optimism > 8):.1%}" if optimism.size else "",
        f"{sum(each.seconds for each in records):.0f}",
    ]


def table(runs: dict[str, list[Record]]) -> str:
    """Losses are to the least error that any run, or any prior named by hand, reached on the problem."""
    common = set.intersection(*({(each.family, each.seed) for each in records} for records in runs.values()))
    best: dict[tuple[str, int], float] = defaultdict(lambda: np.inf)
    for each in (each for records in runs.values() for each in records):
        key = each.family, each.seed
        best[key] = _clipped(min(best[key], each.error_db, *each.candidates.values()))
    rows = [
        ["group", "run", "problems", "error, dB", "mean loss", "worst tenth", "within 4 dB", "8 dB short", "seconds"],
        ["---"] * 9,
    ]
    for group in (*sorted({family.split(":")[0] for family, _ in common}), ""):
        for name, records in runs.items():
            some = [each for each in records if each.family.startswith(group) and (each.family, each.seed) in common]
            rows.append([group or "all", name, *_figures(some, best)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
