"""Redraw the pictures in the README and docs/instruments.md, from simulated data."""

import tempfile
from contextlib import chdir
from pathlib import Path

from matplotlib.figure import Figure

import vamp_recon as vr
from benchmarks.harness import tool
from vamp_recon.arrays import decibels, energy

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
KINDS: dict[str, list[object]] = {
    "matrix": ["single-pixel", "--shape", "96,96"],
    "transform": ["transform"],
    "mri": ["mri", "--coils", 4, "--sampling", 0.1, "--snr", 30],
    "nufft": ["nufft", "--coils", 4, "--sampling", 0.15],
    "radon": ["radon", "--sampling", 0.15, "--snr", 50],
    "convolution": ["convolution"],
    "mask": ["mask"],
}


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for kind, words in KINDS.items():
            tool("simulate", *words, "-o", f"{kind}.h5")
            with vr.ProblemFile(f"{kind}.h5") as file:
                problem, truth = file.problem(), file.truth()
                pictures = {
                    "linear": vr.reconstruct(problem, vr.Settings("linear")).x,
                    "vamp-recon": vr.reconstruct(problem).x,
                }
            figure = Figure(figsize=(5.6, 3), layout="constrained")
            for axes, (title, x) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
                axes.imshow(x.real, cmap="gray", vmin=0, vmax=1)
                axes.set_title(f"{title}: NMSE {decibels(energy(x - truth) / energy(truth)):.1f} dB", fontsize=10)
                axes.set_axis_off()
            figure.savefig(IMAGES / f"{kind}.jpg", dpi=100, pil_kwargs={"quality": 90})
        tool("run", "radon.h5", "-o", "result.h5")
        tool("plot", "result.h5", "-o", IMAGES / "plot.png", "--force")


if __name__ == "__main__":
    main()
