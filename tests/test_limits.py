"""A job keeps to what the cluster gives it, and says when that is too little."""

import os
import resource
import subprocess
import sys

import pytest
from support import COMMAND, ROOT

from vamp_recon.limits import cpu_limits, memory_limits


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def limits(folder, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return cpu_limits(folder / "membership", folder), memory_limits(folder / "membership", folder)


def test_control_groups_of_version_2(folder):
    files = {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/b/memory.max": "4096", "a/memory.max": "max"}
    assert limits(folder, "0::/a/b", files) == ([3], [4096])


def test_control_groups_of_version_1(folder):
    files = {"cpu/j/cpu.cfs_quota_us": "200", "cpu/j/cpu.cfs_period_us": "100", "memory/j/memory.limit_in_bytes": "77"}
    assert limits(folder, "3:cpu,cpuacct:/j\n2:memory:/j", files) == ([2], [77])


def test_slurm_without_control_groups(folder, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert limits(folder, "", {}) == ([3], [300 * 2**20])
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "50")
    assert limits(folder, "", {}) == ([3], [50 * 2**20])


@pytest.mark.parametrize(("problem", "mebibytes"), [("sparse", 200), ("sparse", 350), ("mri", 600), ("mri", 750)])
def test_too_little_address_space_is_refused(folder, problem, mebibytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes * 2**20,) * 2)

    words = [*COMMAND, "run", ROOT / "sample_data" / f"{problem}.h5", "-o", "out.h5", "--threads", "2"]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=limit, timeout=100)
    assert done.returncode == 2 and "ulimit -v" in done.stderr and "Traceback" not in done.stderr


def test_a_kernel_runs_when_its_cache_cannot_be_saved_and_each_cpu_has_its_own(folder):
    (folder / "k.py").write_text("from vamp_recon.compiled import kernel\n@kernel\ndef add(a):\n    return a + 1\n")

    def run(before="", **environment):
        code = f"import k, resource, signal; {before}; assert k.add(1) == 2"
        subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": "c"} | environment, check=True
        )
        return len(list(folder.rglob("*.nbc")))

    assert (
        run("signal.signal(signal.SIGXFSZ, signal.SIG_IGN); resource.setrlimit(resource.RLIMIT_FSIZE, (2000,) * 2)")
        == 0
    )
    assert run("0") == 1 and run("0", NUMBA_CPU_NAME="generic") == 2 and len(list(folder.rglob("*.nbi"))) == 2


def test_a_kernel_is_compiled_again_when_a_file_that_it_draws_on_changes(folder):
    (folder / "k.py").write_text(
        "from vamp_recon.compiled import kernel\nfrom step import STEP\n@kernel\ndef add(a):\n    return a + STEP\n"
    )
    for step in 1, 20:
        (folder / "step.py").write_text(f"STEP = {step}\n")
        subprocess.run([sys.executable, "-c", f"import k; assert k.add(1) == {1 + step}"], check=True)
