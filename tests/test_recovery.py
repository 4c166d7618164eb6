"""A passing fault costs one more --resume, and a job never mixes work on different inputs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import cli, gaussian_fields, read, save

from vamp_recon.jobs.checkpoint import Checkpoint
from vamp_recon.jobs.worker import failure

pytestmark = pytest.mark.usefixtures("folder")
# Runs the file "trouble.py", if there is one, at its 20th call: in the middle of the third item.
TROUBLED = """
import os
import numpy as np
calls = 0

def shrink(noisy, sigma):
    global calls
    calls += 1
    with open("calls", "a") as file:
        file.write(".")
    if calls == 20 and os.path.exists("trouble.py"):
        exec(open("trouble.py").read())
    return np.sign(noisy) * np.maximum(abs(noisy) - float(open("weight").read()) * sigma, 0)
"""
WORDS = (
    "run",
    "a.h5",
    "--denoisers",
    "mine.py:shrink",
    "--max-iter",
    4,
    "--tol",
    0,
    "--cg-drop",
    0.9,
    "--resume",
    "-o",
)
STOP = "import signal, time; os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"


@pytest.fixture(autouse=True)
def batch(rng, folder):
    save("a.h5", gaussian_fields(rng, items=(4,))[0])
    Path("mine.py").write_text(TROUBLED)
    Path("weight").write_text("1.3")


def run_with(trouble, status):
    Path("trouble.py").write_text(trouble)
    done = cli(*WORDS, "out.h5", status=status)
    Path("trouble.py").unlink()
    Path("calls").unlink()
    return done


def assert_resumes():
    cli(*WORDS, "out.h5")
    calls = len(Path("calls").read_text())
    cli(*WORDS, "plain.h5")
    assert np.array_equal(read("out.h5"), read("plain.h5"))
    return calls


def test_only_the_failed_item_is_done_again():
    run_with("raise MemoryError", 3)
    assert read("out.h5", "item_status")[2] == "failed"
    assert assert_resumes() == 1 + 2 * 4  # the job's own probe, and one item


def test_one_resume_redoes_all_that_is_damaged():
    run_with(STOP, 75)
    saved = sorted(Path("out.h5.checkpoint").glob("*.npz"))
    assert len(saved) == 3
    for path, at in zip(saved, (40, -60, 1500), strict=True):
        stored = bytearray(path.read_bytes())
        stored[at] ^= 1
        path.write_bytes(stored)
    assert assert_resumes() == 1 + 4 * 2 * 4


def test_a_denoiser_whose_weights_changed_does_not_resume():
    run_with(STOP, 75)
    Path("weight").write_text("1.4")
    assert "other input, settings" in cli(*WORDS, "out.h5", status=2).stderr


def test_an_input_that_is_replaced_stops_the_job(rng):
    shutil.copy("a.h5", "first.h5")
    save("b.h5", gaussian_fields(rng, items=(4,))[0])
    assert "was changed" in run_with("os.replace('b.h5', 'a.h5')", 2).stderr and not Path("out.h5").exists()
    shutil.copy("first.h5", "a.h5")
    assert_resumes()


def test_a_state_class_that_is_not_registered_is_a_bug(folder):
    @dataclass
    class Stranger:
        value: int

    checkpoint = Checkpoint(folder / "out.h5", "0")
    checkpoint.folder.mkdir()
    checkpoint.save_result(1, failure("no memory"))
    assert checkpoint.finished() == set()
    with pytest.raises(TypeError, match="Stranger"):
        checkpoint.save_progress(0, Stranger(1))
