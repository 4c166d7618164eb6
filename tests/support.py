"""What the tests share: signals, scores, files, and the real command line."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.fft

from vamp_recon import Problem, ProblemFile, Settings, reconstruct
from vamp_recon.containers.images import read_image, resized
from vamp_recon.files.importing import import_problem
from vamp_recon.instruments.request import Request
from vamp_recon.instruments.simulation import Design, simulation_of

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "vamp_recon"]


def cli(*words, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *map(str, words)], **{"stderr": subprocess.DEVNULL, **options})


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


@contextmanager
def dask_cluster(workers, *options):
    """The address of a real cluster on this machine, and its processes, the scheduler first."""
    pytest.importorskip("distributed")
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    ]
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}

    def launch(*words):
        command = [sys.executable, "-m", "dask", *words, *local]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True, env=environment)

    cluster = [launch("scheduler", "--port", "0")]
    try:
        wait_for(lambda: Path("s.json").exists() and Path("s.json").read_text().endswith("}"))
        cluster += [launch("worker", *(options or ("--nthreads", "1", "--no-nanny"))) for _ in range(workers)]
        yield json.loads(Path("s.json").read_text())["address"], cluster
    finally:
        for process in cluster:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def picture(*shape):
    return resized(read_image(None), shape)


def spikes(rng, size, rate=0.1):
    return rng.standard_normal(size) * (rng.random(size) < rate)


def noise(rng, shape, is_complex=False):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape)) / np.sqrt(2) if is_complex else values


def nmse_db(estimate, truth):
    return 10 * np.log10(np.sum(abs(estimate - truth) ** 2) / np.sum(abs(truth) ** 2) + 1e-40)


def typical(score, draws=5):
    """The median of several draws, for a figure that scatters too much in one to be held to a useful bound."""
    return np.median([score() for _ in range(draws)], axis=0)


def centred(transform, x):
    return scipy.fft.fftshift(transform(scipy.fft.ifftshift(x, (-2, -1)), norm="ortho"), (-2, -1))


def instrument(rng, kind, shape, sampling, **design):
    return simulation_of(kind)[1].build(Design(shape, sampling, **design), rng)[1]


def measured(rng, operator, x, snr, **flags):
    clean = operator.forward(x.astype(complex) if operator.is_complex else x)
    variance = float(np.mean(abs(clean) ** 2)) * 10 ** (-snr / 10)
    y = clean + np.sqrt(variance) * noise(rng, clean.shape, operator.is_complex)
    return Problem(operator, operator.unpack(y), variance, **flags)


def gaussian_fields(rng, rows=60, columns=100, items=()):
    """A small sparse problem as the fields of a file, and its truth."""
    matrix, x = rng.standard_normal((rows, columns)) / np.sqrt(rows), spikes(rng, (*items, columns))
    y = x @ matrix.T + 1e-3 * rng.standard_normal((*items, rows))
    return {"y": y, "noise_var": 1e-6, "operator": {"kind": "matrix", "matrix": matrix}}, x


def save(path, fields):
    """Nested dicts as groups, with h5py alone."""

    def fill(group, members):
        for name, value in members.items():
            if isinstance(value, dict):
                fill(group.create_group(name), value)
            elif value is not None:
                group[name] = value

    with h5py.File(path, "w") as file:
        fill(file, fields)
    return Path(path)


def with_operator(fields, **changes):
    return {**fields, "operator": {**fields["operator"], **changes}}


def read(path, name="x"):
    with h5py.File(path) as file:
        if name in file.attrs:
            return file.attrs[name]
        return (file[name].asstr() if file[name].dtype.kind == "O" else file[name])[()]


def imported(source, **options):
    """The notes of importing it as a.h5, in this process. Files and ranges of angles are given as text."""
    arrays = {name: str(options.pop(name)) for name in ("angles", "flats", "psf", "coords", "maps") if name in options}
    import_problem(request := Request(str(source), arrays, **options), Path("a.h5"), True)
    return "\n".join(request.notes)


def solved_file(path="a.h5", item=0, **settings):
    with ProblemFile(path) as file:
        return reconstruct(file.problem(item), Settings(**settings))
