"""predict, calibrate, plot, and the papers' figures."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.linalg
from PIL import Image
from support import ROOT, cli, picture, read, save

from vamp_recon.evolution.calibration import RiskTable, Training
from vamp_recon.evolution.channel import Channel
from vamp_recon.recon.linalg.spectrum import Quadrature, Spectrum

pytestmark = pytest.mark.usefixtures("folder")
AMP = ["--algorithm", "multid-amp"]


def as_json(*words):
    return json.loads(cli(*words, "--json").stdout)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (["cg-vamp", "--shape", 2**15, "--condition", 100], []),
        (["matrix", "--shape", 5000, "--sampling", 0.5], AMP),
        (["matrix", "--shape", "96,96"], [*AMP, "--denoisers", "l1wav,bm3d"]),
        (["transform", "--shape", "128,128"], ["--denoisers", "bm3d-fast,bm3d"]),
        (["single-pixel", "--shape", "64,64"], ["--denoisers", "bm3d-fast,bm3d"]),
    ],
)
def test_the_prediction_meets_the_run_without_looking_at_y(problem, options):
    cli("simulate", *problem, "-o", "a.h5")
    measured = as_json("run", "a.h5", "-o", "out.h5", *options)["nmse_db"]
    with h5py.File("a.h5", "a") as file:
        file["y"][...] = np.nan
    predicted = as_json("predict", "a.h5", *options)["nmse_db"]
    assert predicted[-1] == pytest.approx(measured, abs=0.8) and predicted[0] == pytest.approx(
        read("out.h5", "log/nmse_db")[0], abs=0.8
    )


@pytest.mark.parametrize("kind", ["transform", "matrix"])
def test_it_says_how_many_measurements_are_needed(kind):
    cli("simulate", kind, "--shape", "64,64", "-o", "a.h5", "--snr", 60)
    report = as_json(
        "predict", "a.h5", "--target-psnr", 30, "--sweep-sampling", "0.1,0.4", "--sweep-noise", "1e-6,1e-2"
    )
    (few_quiet, few_noisy, many_quiet, many_noisy) = (point["psnr_db"] for point in report["sweep"])
    assert few_noisy < few_quiet < many_quiet and many_noisy < many_quiet
    cli("simulate", kind, "--shape", "64,64", "-o", "b.h5", "--snr", 60, "--sampling", report["target"]["sampling"])
    cli("run", "b.h5", "-o", "out.h5", "--denoisers", "bm3d-fast,bm3d")  # the ladder that it predicts for
    truth = read("b.h5", "x_true")
    assert 29.5 < 10 * np.log10(truth.max() ** 2 / np.mean((read("out.h5") - truth) ** 2)) < 31.5


@pytest.mark.parametrize("words", [["mri"], ["radon"], ["transform", *AMP], ["blur matrix"]])
def test_outside_the_theory_there_is_no_figure(words):
    if words == ["blur matrix"]:
        operator = {"kind": "matrix", "matrix": scipy.linalg.toeplitz(0.8 ** np.arange(400))[::2]}
        save("a.h5", {"y": np.ones(200), "noise_var": 0.01, "x_true": picture(20, 20).ravel(), "operator": operator})
    else:
        cli("simulate", words[0], "--shape", "48,48", "-o", "a.h5")
    done = cli("predict", "a.h5", "--json", *words[1:], status=2)
    assert "does not apply" in done.stderr and done.stdout == ""


def test_the_least_time_rule_uses_a_cheap_stage_while_it_pays():
    variances = np.log(np.geomspace(1e-6, 10, 200))

    def table(floor):
        errors = np.log(0.25 * np.exp(variances) + floor)
        return RiskTable(variances, errors, errors)

    channel = Channel(Spectrum((Quadrature(np.ones(1), np.ones(1)),), 100), 50, 1.0, 0.0, is_amp=True)
    cheap, dear = (Training(channel, [1.0], [[table(0.01), table(0.0001)]], [cost, 1.0]) for cost in (0.01, 0.99))
    assert cheap.least_time_rule() == [min(range(1, 30), key=lambda start: cheap.seconds([start]))]
    assert cheap.least_time_rule()[0] > 6 > dear.least_time_rule()[0]
    assert cheap.seconds(cheap.least_time_rule()) <= cheap.seconds(cheap.quarter_slope_rule()) < cheap.seconds([0])


def test_a_schedule_is_followed_by_its_own_ladder_only():
    cli("simulate", "matrix", "--shape", "48,48", "-o", "a.h5")
    Image.fromarray((255 * picture(70, 60)[::-1]).clip(0, 255).astype("u1")).save("train.png")
    ladder = [*AMP, "--denoisers", "l1wav,bm3d-fast,bm3d"]
    cli("calibrate", "a.h5", "train.png", "-o", "plan.json", "--rule", "quarter-slope", *ladder)
    first, second = json.loads(Path("plan.json").read_text())["switch_at"]
    cli("run", "a.h5", "-o", "out.h5", "--schedule", "plan.json", *ladder)
    assert read("out.h5", "log/denoiser")[: second + 1].tolist() == ["l1wav"] * first + ["bm3d-fast"] * (
        second - first
    ) + ["bm3d"]
    assert 0 < first < second
    assert "made for" in cli("run", "a.h5", "-o", "new.h5", "--schedule", "plan.json", *AMP, status=2).stderr


@pytest.mark.parametrize("problem", [["cg-vamp", "--shape", 512], ["mri", "--shape", "32,32"], ["mask", "--colour"]])
def test_plot_draws_any_result_and_names_stay_text(problem):
    pytest.importorskip("matplotlib")
    Image.fromarray((200 * picture(30, 30)[..., None] * [1, 0.8, 0.5]).clip(0).astype("u1")).save("x.png")
    cli("simulate", *problem, *["--image", "x.png"] * 2 * ("--colour" in problem), "-o", "a.h5")
    cli("run", "a.h5", "-o", r"_$\bad{$.h5")
    cli("run", "a.h5", "-o", "short.h5", "--max-iter", 3)
    overlay = []
    if problem[0] == "cg-vamp":
        Path("p.json").write_text(cli("predict", "a.h5", "--json").stdout)
        overlay = ["--prediction", "p.json"]
    assert "Note" not in cli("plot", r"_$\bad{$.h5", "short.h5", *overlay, "-o", "page.png").stderr
    page = np.asarray(Image.open("page.png").convert("RGB"), int)
    coloured = np.ptp(page, axis=2) > 40  # empty axes are black and white
    pictures, logs = np.split(page.mean(2) < 200, 2)[0], np.split(coloured[:-40], [420])[1]
    assert all(panel.sum() > 150 for panel in np.split(logs, 3, axis=1))
    assert all(panel[80:280, 100:300].mean() > 0.02 for panel in np.split(pictures, 3, axis=1))
    Path("a.h5").unlink()
    assert "estimate alone" in cli("plot", "short.h5", "-o", "page.pdf").stderr
    assert Path("page.pdf").read_bytes().startswith(b"%PDF")


def test_reproduce_in_quick_mode(folder):
    pytest.importorskip("matplotlib")
    subprocess.run([sys.executable, "-m", "benchmarks.reproduce", "--quick", "--output", folder], cwd=ROOT, check=True)
    figures = json.loads(Path("figures.json").read_text())
    assert figures["cg-vamp"]["median error of the logged variance"] < 0.2
    assert abs(figures["multid-amp"]["bm3d"]["predicted less measured, dB"]) < 1.5
    assert {path.name for path in folder.glob("*.png")} == {"cg-vamp.png", "multid-amp.png"}
