import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import cli, gaussian_fields, instrument, measured, picture, read, save, spikes, start, wait_for

import vamp_recon as vr
from vamp_recon.jobs.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("folder")
# Blocks for as long as the file "hold" exists, from its 10th call on. The first is the job's own probe.
HOLDING = """
import os, time
import numpy as np
calls = 0

def shrink(noisy, sigma):
    global calls
    calls += 1
    while calls > 9 and os.path.exists("hold"):
        open(f"held-{os.getpid()}", "w").close()
        time.sleep(0.02)
    return np.sign(noisy) * np.maximum(abs(noisy) - 1.3 * sigma, 0)
"""


@pytest.mark.parametrize(
    ("kind", "shape", "settings"),
    [
        ("radon", (60, 60), {}),
        ("mri", (40, 44), {"holdout": 0.1}),
        ("transform", (90, 90), {}),
        ("transform", (40, 44), {"algorithm": "multid-amp", "denoisers": ("l1wav", "bm3d")}),
        ("transform", (500,), {"cg_drop": 0.7}),
    ],
)
def test_any_saved_iteration_resumes_to_the_same_bits(rng, folder, kind, shape, settings):
    x = picture(*shape) if len(shape) == 2 else spikes(rng, shape)
    problem = measured(rng, instrument(rng, kind, shape, 0.4), x, 30)
    problem = replace(problem, y=problem.y.astype("c8" if kind == "mri" else "f4"), noise_var=None)
    steps, checkpoint = [], Checkpoint(folder / "out.h5", "0")
    whole = vr.Reconstructor(vr.Settings(**settings))(problem, on_iteration=steps.append)
    checkpoint.folder.mkdir()
    for progress in [*steps[::3], steps[-1]]:
        checkpoint.save_progress(0, progress)
        resumed = vr.Reconstructor(vr.Settings(**settings))(problem, resume=checkpoint.progress(0))
        assert np.array_equal(resumed.x, whole.x) and resumed.x.dtype == whole.x.dtype
        assert all(np.array_equal(resumed.log[name], whole.log[name]) for name in set(whole.log) - {"seconds"})


def held_job(rng, *words, items=()):
    """A job that is stuck inside its fifth iteration, and the command that made it."""
    save("a.h5", gaussian_fields(rng, items=items)[0])
    Path("holding.py").write_text(HOLDING)
    command = ["run", "a.h5", "--denoisers", "holding.py:shrink", *words]
    cli(*command, "-o", "plain.h5")
    Path("hold").touch()
    job = start(*command, "-o", "out.h5", start_new_session=True)
    wait_for(lambda: len(list(Path().glob("held-*"))) == (2 if items else 1))
    return job, [*command, "-o", "out.h5"]


def assert_resumes(command, first_iteration):
    Path("hold").unlink()
    cli(*command, "--resume", "--log-jsonl", "log.jsonl")
    assert f'"iteration": {first_iteration},' in Path("log.jsonl").read_text().splitlines()[0]
    assert np.array_equal(read("out.h5"), read("plain.h5")) and not Path("out.h5.checkpoint").exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGUSR1, 75), (signal.SIGINT, 130)])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_saves_even_in_the_middle_of_an_iteration(rng, number, status, workers):
    job, command = held_job(rng, "--workers", workers, items=(4,) * (workers - 1))
    os.killpg(job.pid, number)  # as Slurm and a terminal do
    assert job.wait(60) == status and not Path("out.h5").exists()
    assert_resumes(command, 4)


def test_periodic_saves_survive_sigkill_and_belong_to_their_job(rng):
    job, command = held_job(rng, "--save-every", 0)
    wait_for(lambda: list(Path("out.h5.checkpoint").glob("state-*")))
    assert "another job" in cli(*command, "--resume", status=2).stderr
    job.kill()
    job.wait()
    for words in (["--resume"], []):
        assert "other input, settings" in cli(*command, "--seed", 1, *words, status=2).stderr
    assert_resumes(command, 4)
    written = os.stat("out.h5").st_mtime_ns
    assert "already complete" in cli(*command, "--resume").stderr and os.stat("out.h5").st_mtime_ns == written


def test_fifty_kills_lose_nothing(rng, folder):
    save("a.h5", gaussian_fields(rng, items=(10,))[0])
    began = time.monotonic()
    cli("run", "a.h5", "-o", "plain.h5")
    duration, kills, finished = time.monotonic() - began, 0, set()
    while kills < 50:
        job = start("run", "a.h5", "-o", "out.h5", "--resume", "--save-every", 0)
        with suppress(Exception):
            job.wait(rng.uniform(0.2, 0.9) * duration)
        job.kill()
        kills += job.wait() == -signal.SIGKILL
        assert job.returncode in (0, -signal.SIGKILL)
        if Path("out.h5").exists():
            assert np.array_equal(read("out.h5"), read("plain.h5"))
            Path("out.h5").unlink()
            finished = set()
        else:
            now = set((folder / "out.h5.checkpoint").glob("done-*"))
            assert now >= finished
            finished = now
    cli("run", "a.h5", "-o", "out.h5", "--resume")
    assert np.array_equal(read("out.h5"), read("plain.h5"))
