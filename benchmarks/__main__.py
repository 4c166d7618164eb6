"""python -m benchmarks [quick | CASE ...]: prints the tables of docs/benchmarks.md."""

import sys
import tempfile
from pathlib import Path

from benchmarks import calibration, ct, mri, scale, sparse, speed
from benchmarks.harness import Bench, Missing

CASES = {
    case.__name__: case
    for case in (
        *(mri.brain, mri.mri_scans, mri.mri_volume, ct.tooth, ct.ct_scans, ct.fan, ct.cone, ct.large_slice),
        *(sparse.sparse, speed.bm3d, speed.bm4d, speed.ladder, speed.dense, speed.parallel),
        *(speed.commands, speed.small_items, scale.long_signal, scale.large_image, scale.large_ct),
        *(scale.large_cone, scale.many_slabs, scale.large_matrix, scale.long_batch, calibration.calibration),
    )
}
QUICK = ["brain", "tooth", "bm4d", "commands"]


def table(heading: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows)) if rows else ""


def main(names: list[str]) -> None:
    names = QUICK if names == ["quick"] else names
    if unknown := set(names) - set(CASES):
        sys.exit(f"no such case: {', '.join(unknown)}; there are {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in names or CASES:
            print(f"{name} ...", file=sys.stderr, flush=True)
            try:
                CASES[name](bench)
            except Missing as missing:
                bench.ratios.append([name, f"missing: {missing}"])
            except RuntimeError as failure:  # so that the other cases' figures are not lost
                print(failure, file=sys.stderr)
                bench.ratios.append([name, "failed"])
    print(table(["problem", "tool", "score", "seconds", "peak MiB"], bench.quality))
    print(table(["measure", "value"], bench.ratios))


if __name__ == "__main__":
    main(sys.argv[1:])
