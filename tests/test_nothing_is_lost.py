"""A full disk, a reader, a closed pipe and missing locks, each for real. Kills are in test_stop_and_resume."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import COMMAND, cli, gaussian_fields, read, save, start

pytestmark = pytest.mark.usefixtures("folder")
NO_LOCKS = """
#include <errno.h>
int flock(int file, int operation) { errno = ENOLCK; return -1; }
int link(const char *from, const char *to) { errno = EPERM; return -1; }
"""


@pytest.fixture
def earlier(rng, folder):
    """The bytes of an earlier result, out.h5."""
    save("a.h5", gaussian_fields(rng, items=(4,))[0])
    cli("run", "a.h5", "-o", "out.h5", "--max-iter", 2)
    return Path("out.h5").read_bytes()


def test_nothing_is_replaced_unasked_nor_the_input_ever(earlier):
    source = Path("a.h5").read_bytes()
    os.link("a.h5", "hard.h5")
    os.symlink("a.h5", "soft.h5")
    assert "--force" in cli("run", "a.h5", "-o", "out.h5", status=2).stderr
    assert "--force" in cli("run", "a.h5", "-o", "out.h5", "--resume", status=2).stderr
    for name in ("a.h5", "hard.h5", "soft.h5"):
        assert "never replaced" in cli("run", "a.h5", "-o", name, "--force", status=2).stderr
    for name in ("a.h5", "out.h5"):
        cli("run", "a.h5", "-o", "new.h5", "--log-jsonl", name, status=2)
    assert "cannot write" in cli("run", "a.h5", "-o", "absent/out.h5", status=2).stderr
    assert (Path("a.h5").read_bytes(), Path("out.h5").read_bytes()) == (source, earlier)


@pytest.mark.parametrize("limit", [1000, 12000])  # fails in the checkpoint, and in the result
def test_a_file_size_limit(earlier, limit):
    cli(
        "run",
        "a.h5",
        "-o",
        "out.h5",
        "--force",
        status=74,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert Path("out.h5").read_bytes() == earlier and not list(Path().rglob("*.partial"))
    cli("run", "a.h5", "-o", "out.h5", "--force", "--resume")
    assert read("out.h5", "status") == "converged"


@pytest.mark.parametrize("spare_kb", [0, 12, 44])
def test_a_full_disk(earlier, spare_kb):
    os.mkdir("disk")
    private_mount = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={len(earlier) // 4096 * 4 + 4 + spare_kb}k tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*private_mount, mount]).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    script = f'{mount} && cp out.h5 disk && {{ "$@"; echo $?; cmp out.h5 disk/out.h5 && echo whole; }}'
    job = [*COMMAND, "run", "a.h5", "-o", "disk/out.h5", "--force"]
    done = subprocess.run([*private_mount, script, "sh", *job], capture_output=True, text=True)
    assert done.stdout.split() == ["74", "whole"] and "No space left" in done.stderr and "Traceback" not in done.stderr


def test_a_reader_keeps_the_old_result_and_a_private_file_stays_private(earlier):
    os.chmod("out.h5", 0o600)
    before = read("out.h5")
    with h5py.File("out.h5") as held:
        cli("run", "a.h5", "-o", "out.h5", "--force")
        assert np.array_equal(held["x"], before)
    assert read("out.h5", "status") == "converged" and os.stat("out.h5").st_mode & 0o777 == 0o600


def test_a_closed_pipe_stops_nothing(earlier):
    reader, writer = os.pipe()
    os.close(reader)
    assert start("run", "a.h5", "-o", "out.h5", "--force", "--json", stdout=writer, stderr=writer).wait() == 0
    assert read("out.h5", "status") == "converged"


def test_a_file_system_without_locks_or_hard_links(earlier, folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, to make flock fail")
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", "shim.so", "-"], input=NO_LOCKS, text=True, check=True)
    environment = os.environ | {"LD_PRELOAD": str(folder / "shim.so")}
    assert subprocess.run(
        [COMMAND[0], "-c", "import h5py; h5py.File('a.h5', locking=True)"], env=environment, capture_output=True
    ).returncode
    cli("run", "a.h5", "-o", "plain.h5", env=environment)
    rivals = [start("run", "a.h5", "-o", "out.h5", "--force", "--resume", env=environment) for _ in range(2)]
    assert 0 in [job.wait() for job in rivals] and np.array_equal(read("out.h5"), read("plain.h5"))
