import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, gaussian_fields, nmse_db, read, save, start

pytestmark = pytest.mark.usefixtures("folder")
USER_CODE = """
import numpy as np
from scipy.sparse.linalg import aslinearoperator

def build(fields):
    print("chatter")
    assert fields["label"] == "mine" and fields["gain"] == 2
    return aslinearoperator(fields["gain"] * fields["half"])

def shrink(noisy, sigma):
    return np.sign(noisy) * np.maximum(abs(noisy) - 1.3 * sigma, 0)

def explode(noisy, sigma):
    return noisy * np.nan

def truncate(noisy, sigma):
    return noisy[1:]
"""


@pytest.fixture
def truth(rng, folder):
    fields, x = gaussian_fields(rng)
    save("a.h5", fields | {"x_true": x})
    save("own.h5", fields | {"operator": {"label": "mine", "gain": 2, "half": fields["operator"]["matrix"] / 2}})
    Path("mine.py").write_text(USER_CODE)
    return x


def test_the_result_holds_what_the_docs_say(truth, folder):
    summary = json.loads(cli("run", "a.h5", "-o", "out.h5", "--json", "--log-jsonl", "log.jsonl").stdout)
    assert summary["status"] == read("out.h5", "status") == "converged" and read("out.h5", "format_version") == 3
    assert summary["nmse_db"] == pytest.approx(nmse_db(read("out.h5"), truth)) and summary["nmse_db"] < -40
    settings = json.loads(read("out.h5", "settings"))
    assert (
        settings["denoisers"] is None
        and summary["prior"] == "gm"
        and settings["input_digest"].startswith("sha256:")
        and "numpy" in settings["versions"]
    )
    lines = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    outcomes = read("out.h5", "candidates/outcome").tolist()
    assert len(lines) == read("out.h5", "candidates/iterations").sum() and outcomes == [
        each["outcome"] for each in summary["candidates"]
    ]
    lines = [line for line in lines if line["candidate"] == outcomes.index("chosen")]
    assert all(
        read("out.h5", f"log/{name}").tolist() == [line[name] for line in lines] for name in ("iteration", "nmse_db")
    )
    assert (
        summary["estimated_nmse_db"] == read("out.h5", "estimated_nmse_db") == pytest.approx(summary["nmse_db"], abs=4)
    )
    assert len(lines) == summary["iterations"] and not list(folder.glob("*.checkpoint")) + list(folder.glob(".*"))


def test_a_users_operator_and_denoiser(truth):
    done = cli("run", "own.h5", "-o", "out.h5", "--operator", "mine.py:build", "--denoisers", "mine:shrink", "--json")
    assert json.loads(done.stdout)["status"] == "converged" and nmse_db(read("out.h5"), truth) < -35


def test_a_failing_run_exits_3_with_a_finite_estimate(truth):
    cli("run", "a.h5", "-o", "out.h5", "--denoisers", "bg,mine.py:explode", "--switch-at", "6", status=3)
    assert read("out.h5", "status") == "diverged" and nmse_db(read("out.h5"), truth) < -10


@pytest.mark.parametrize(
    ("denoiser", "word"),
    [("bm3", "bm3d"), ("bm3d", "1-D"), ("mine.py:truncate", "shape"), ("absent:f", "No module named 'absent'")],
)
def test_a_denoiser_that_cannot_serve(truth, folder, denoiser, word):
    assert word in cli("run", "a.h5", "-o", "out.h5", "--denoisers", denoiser, status=2).stderr
    assert not list(folder.glob("out.h5*"))


def test_max_iterations_is_a_warning(truth):
    assert "Warning" in cli("run", "a.h5", "-o", "out.h5", "--max-iter", "2").stderr
    assert read("out.h5", "status") == "max-iterations"


def test_typed_options_beat_the_environment_which_beats_the_config(truth):
    Path("job.toml").write_text('seed = 1\nmax-iter = 4\ntol = 0\ndenoisers = ["bg", "gm"]\n')
    cli(
        "run",
        "a.h5",
        "-o",
        "out.h5",
        "--config",
        "job.toml",
        "--seed",
        "3",
        env=os.environ | {"VAMP_RECON_SEED": "2", "VAMP_RECON_MAX_ITER": "5"},
    )
    settings = json.loads(read("out.h5", "settings"))
    assert (settings["seed"], len(read("out.h5", "log/item")), settings["denoisers"]) == (3, 5, ["bg", "gm"])
    Path("job.toml").write_text("sead = 1\n")
    assert "sead" in cli("run", "a.h5", "-o", "new.h5", "--config", "job.toml", status=2).stderr


def test_stored_settings_repeat_a_run(truth):
    cli(
        "run",
        "a.h5",
        "-o",
        "first.h5",
        "--seed",
        5,
        "--cg-drop",
        0.7,
        "--denoisers",
        "bg,gm",
        "--switch-at",
        3,
        "--holdout",
        0.1,
    )
    cli("run", "a.h5", "-o", "again.h5", "--config", "first.h5")
    assert np.array_equal(read("first.h5"), read("again.h5"))


def test_only_the_command_line_names_code(truth, folder):
    cli("run", "own.h5", "-o", "first.h5", "--operator", "mine.py:build")
    Path("trap.py").write_text("open('sprung', 'w')")
    Path("one.toml").write_text('denoisers = "trap.py:f"')
    Path("two.toml").write_text('operator = "trap.py:f"')
    attempts = [(["--config", name], {}) for name in ("one.toml", "two.toml", "first.h5")]
    for words, variables in attempts + [
        ([], {f"VAMP_RECON_{name}": "trap.py:f"}) for name in ("DENOISERS", "OPERATOR")
    ]:
        assert "command line" in cli("run", "a.h5", "-o", "out.h5", *words, env=os.environ | variables, status=2).stderr
    assert not (folder / "sprung").exists()
    cli("run", "own.h5", "-o", "again.h5", "--config", "first.h5", "--operator", "mine.py:build")
    assert np.array_equal(read("first.h5"), read("again.h5"))


def test_a_terminal_gets_a_progress_bar(truth):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    assert start("run", "a.h5", "-o", "out.h5", stderr=terminal).wait() == 0
    assert b" iterations/s" in os.read(screen, 10**5)


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from vamp_recon.cli.main import cli; cli(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "calibrate" in loaded and not {"numpy", "scipy", "h5py", "numba"} & set(loaded)


@pytest.mark.parametrize(
    "kind",
    ["cg-vamp", "multid-amp", "matrix", "single-pixel", "transform", "mri", "nufft", "radon", "convolution", "mask"],
)
def test_simulate_then_check_then_run(kind):
    cli("simulate", kind, "-o", "a.h5", "--shape", "2048" if kind == "cg-vamp" else "45,52")
    assert json.loads(cli("check", "a.h5", "--json").stdout)["adjoint_mismatch"] < 1e-4
    assert json.loads(cli("run", "a.h5", "-o", "out.h5", "--json").stdout)["nmse_db"] < -15


@pytest.mark.parametrize("path", sorted((ROOT / "sample_data").glob("*.h5")), ids=lambda path: path.name)
def test_the_sample_data(path):
    assert json.loads(cli("run", path, "-o", "out.h5", "--json").stdout)["nmse_db"] < -18


@pytest.mark.parametrize(
    "line", ["max-iter = [1]", "max-iter = true", "schedule = true", "force = [true]", "tol = nan"]
)
def test_a_config_value_of_the_wrong_type(truth, line):
    Path("job.toml").write_text(line)
    assert line.split()[0] in cli("run", "a.h5", "-o", "out.h5", "--config", "job.toml", status=2).stderr


def test_the_config_is_never_replaced(truth):
    Path("job.toml").write_text("force = true")
    assert "never replaced" in cli("run", "a.h5", "-o", "job.toml", "--config", "job.toml", status=2).stderr
