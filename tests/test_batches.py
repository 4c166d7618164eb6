"""Workers, shards and Dask give the bits of a plain run."""

import json
import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import (
    cli,
    dask_cluster,
    gaussian_fields,
    instrument,
    measured,
    nmse_db,
    picture,
    read,
    save,
    start,
    wait_for,
)

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
SLOW = """
import os, time
import numpy as np

def shrink(noisy, sigma):
    open(f"busy-{os.getpid()}", "w").close()
    time.sleep(0.005)
    return np.sign(noisy) * np.maximum(abs(noisy) - 1.3 * sigma, 0)
"""


def assert_same_result(first, second):
    for name in ("x", "noise_var", "item_status", "log/item", "log/var_to_denoiser", "log/operator_calls"):
        assert np.array_equal(read(first, name), read(second, name)), name


@pytest.fixture
def slow_batch(rng, folder):
    save("a.h5", gaussian_fields(rng, items=(12,))[0])
    Path("slow.py").write_text(SLOW)
    words = ["run", "a.h5", "--denoisers", f"{folder / 'slow.py'}:shrink"]
    cli(*words, "-o", "plain.h5")
    for path in folder.glob("busy-*"):
        path.unlink()
    return words


def kill_a_busy_worker(folder, job):
    wait_for(lambda: list((folder / "out.h5.checkpoint").glob("done-*")))
    os.kill(min({int(path.name[5:]) for path in folder.glob("busy-*")} - {job.pid}), signal.SIGKILL)


def test_workers_and_shards_on_images(rng):
    np.save("camera.npy", picture(48, 50))
    cli("simulate", "mri", "--coils", 3, *["--image", "camera.npy"] * 5, "-o", "a.h5")
    with h5py.File("a.h5", "a") as file:
        del file["noise_var"]
    cli("run", "a.h5", "-o", "plain.h5", "--threads", 2)
    cli("run", "a.h5", "-o", "pooled.h5", "--workers", 2)
    for index in range(6):  # one of them is empty
        cli("run", "a.h5", "-o", f"{index}.h5", "--shard", f"{index}/6")
    cli("merge", *(f"{index}.h5" for index in (3, 0, 5, 1, 4, 2)), "-o", "merged.h5")
    assert_same_result("plain.h5", "pooled.h5")
    assert_same_result("plain.h5", "merged.h5")
    assert nmse_db(read("plain.h5"), read("a.h5", "x_true")) < -20


def test_merge_names_what_is_wrong(rng):
    save("a.h5", gaussian_fields(rng, items=(4,))[0])
    for name, words in {"0": ["0/2"], "1": ["1/2"], "seeded": ["1/2", "--seed", 1], "third": ["1/3"]}.items():
        cli("run", "a.h5", "-o", f"{name}.h5", "--shard", *words)
    for shards, message in (
        ("0", "missing: 1/2"),
        ("0 1 1", "repeated: 1/2"),
        ("0 seeded", "seed"),
        ("0 third", "number of shards"),
        ("a", "not a finished"),
    ):
        assert message in cli("merge", *(f"{name}.h5" for name in shards.split()), "-o", "out.h5", status=2).stderr
    assert not Path("out.h5").exists()


def test_one_bad_item_does_not_stop_the_rest(rng):
    fields, x = gaussian_fields(rng, items=(3,))
    fields["y"][0, 5] = np.nan
    summary = json.loads(cli("run", save("a.h5", fields), "-o", "out.h5", "--json", status=3).stdout)
    assert read("out.h5", "item_status").tolist() == ["failed", "converged", "converged"] and summary[
        "failed_items"
    ] == [0]
    assert np.isnan(read("out.h5")[0]).all() and nmse_db(read("out.h5")[1:], x[1:]) < -40
    assert "NaN" in read("out.h5", "item_message")[0] and "item 0" in cli("check", "a.h5", status=2).stderr


def test_the_operators_set_up_is_done_once(rng, monkeypatch):
    from vamp_recon.recon.system import System

    made, quadratures = [], System._quadratures
    monkeypatch.setattr(System, "_quadratures", lambda system: made.append(1) or quadratures(system))
    operator, reconstruct = instrument(rng, "mri", (32, 32), 0.4, coils=2), vr.Reconstructor(vr.Settings(max_iter=2))
    for item in range(3):
        reconstruct(measured(rng, operator, picture(32, 32), 30), item=item)
    assert len(made) == 1


def test_a_killed_worker_costs_only_its_item(slow_batch, folder):
    job = start(*slow_batch, "-o", "out.h5", "--workers", 2)
    kill_a_busy_worker(folder, job)
    assert job.wait(120) == 0
    assert_same_result("plain.h5", "out.h5")


def test_dask_with_a_worker_killed(slow_batch, folder):
    with dask_cluster(2) as (address, cluster):
        job = start(*slow_batch, "-o", "out.h5", "--scheduler", address)
        kill_a_busy_worker(folder, job)
        assert job.wait(120) == 0 and [each.poll() for each in cluster].count(-signal.SIGKILL) == 1
    assert_same_result("plain.h5", "out.h5")


def test_dask_fails_only_the_item_that_kills_a_worker_of_several_threads(rng, folder):
    fields = gaussian_fields(rng, items=(4,))[0]
    fields["y"][1] *= 1e9
    Path("fatal.py").write_text(SLOW.replace("time.sleep(0.005)", "sigma > 1e4 and os._exit(1)"))
    with dask_cluster(1, "--nthreads", "3", "--nanny") as (address, _):
        words = ["--denoisers", f"{folder / 'fatal.py'}:shrink", "--scheduler", address]
        cli("run", save("a.h5", fields), "-o", "out.h5", *words, status=3)
    assert [status == "failed" for status in read("out.h5", "item_status")] == [False, True, False, False]


def test_a_lost_scheduler_stops_the_job_with_one_message(slow_batch, folder):
    with dask_cluster(1) as (address, cluster):
        environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
        job = start(*slow_batch, "-o", "out.h5", "--scheduler", address, stderr=subprocess.PIPE, env=environment)
        wait_for(lambda: list((folder / "out.h5.checkpoint").glob("done-*")))
        cluster[0].kill()
        said = job.communicate(timeout=120)[1].decode()
    assert job.returncode == 75 and "scheduler was lost" in said and "Traceback" not in said
    cli(*slow_batch, "-o", "out.h5", "--resume")
    assert_same_result("plain.h5", "out.h5")
