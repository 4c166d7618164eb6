"""python -m benchmarks [CASE ...]: prints the tables of docs/benchmarks.md."""

import sys
import tempfile
from pathlib import Path

from benchmarks import against_peers, scale, speed
from benchmarks.harness import Bench, Missing

CASES = {
    case.__name__: case
    for case in (
        *(against_peers.mri, against_peers.ct, against_peers.sparse),
        *(speed.bm3d, speed.ladder, speed.dense, speed.parallel, speed.start_up),
        *(scale.long_signal, scale.large_image, scale.large_ct, scale.large_matrix, scale.long_batch),
    )
}


def table(heading: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows)) if rows else ""


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"no such case: {', '.join(unknown)}; there are {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in names or CASES:
            print(f"{name} ...", file=sys.stderr, flush=True)
            try:
                CASES[name](bench)
            except Missing as missing:
                bench.ratios.append([name, f"missing: {missing}", "", ""])
            except RuntimeError as failure:  # so that the other cases' figures are not lost
                print(failure, file=sys.stderr)
                bench.ratios.append([name, "failed", "", "**no**"])
    print(table(["problem", "tool", "score", "seconds", "peak MiB"], bench.quality))
    print(table(["measure", "value", "target", "met"], bench.ratios))


if __name__ == "__main__":
    main(sys.argv[1:])
