"""No output replaces what a run read, and an export is whole or absent."""

import os
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from phantoms import disc_sinogram, exchange, random_discs
from support import ROOT, cli, gaussian_fields, read, save, start, wait_for

pytestmark = pytest.mark.usefixtures("folder")
DEGREES = np.arange(0, 180, 6.0)
PLAIN = "--angles", "0:180", "--algorithm", "linear"


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def scan(rng):
    sinogram = disc_sinogram(random_discs(rng, 14), np.deg2rad(DEGREES), 32)
    fields = exchange(rng, np.stack([sinogram] * 5, 1), DEGREES)
    Path("scan").mkdir()
    for view, frame in enumerate(fields["data"]):
        tifffile.imwrite(f"scan/img_{view:04}.tif", frame)
    tifffile.imwrite("flat.tif", fields["data_white"][0])
    return contents("scan")


@pytest.mark.parametrize("flag", ["--force", "--resume"])
@pytest.mark.parametrize("name", ["scan/img_{}.tif", "scan/img_0003.tif", "flat.tif"])
def test_a_run_never_exports_over_its_scan(scan, flag, name):
    before = contents()
    done = cli("run", "scan", *PLAIN, "--flats", "flat.tif", "-o", "out.h5", "--export", name, flag, status=2)
    assert "never replaced" in done.stderr and contents() == before


def test_nor_does_any_later_command(scan):
    cli("import", "scan", "--angles", "0:180", "--batch", "-o", "problem.h5")
    Path("far/off").mkdir(parents=True)
    for shard in 0, 1:
        cli("run", "problem.h5", "--algorithm", "linear", "--shard", f"{shard}/2", "-o", f"{shard}.h5")
    cli("merge", "0.h5", "1.h5", "-o", "far/merged.h5")
    shutil.copy("far/merged.h5", "far/off/moved.h5")
    os.link("scan/img_0001.tif", "linked.png")
    before = contents()
    for words in (
        ("export", "far/merged.h5", "-o", "scan/img_{}.tif"),
        ("export", "far/off/moved.h5", "-o", "scan/img_0002.tif"),
        ("plot", "far/merged.h5", "-o", "linked.png"),
        ("merge", "0.h5", "1.h5", "-o", "problem.h5"),
        ("run", "problem.h5", "-o", "scan/img_0000.tif"),
    ):
        assert "never replaced" in cli(*words, "--force", status=2).stderr
    assert contents() == before


def test_numbered_pictures_are_kept_even_where_no_file_records_them(scan):
    cli("run", "scan", *PLAIN, "-o", "out.h5", "--export", "tooth_20270101.tif")
    before = contents()
    for name in "tooth_{}.tif", "scan/img_{}.tif":
        words = "run", ROOT / "sample_data/ct.h5", "-o", "other.h5", "--export", name, "--force"
        assert "never replaced" in cli(*words, status=2).stderr and contents() == before


def test_the_picture_of_a_simulation_is_kept(scan):
    cli("simulate", "mask", "--image", "flat.tif", "--shape", "16,16", "-o", "a.h5")
    assert "never replaced" in cli("run", "a.h5", "-o", "out.h5", "--export", "flat.tif", "--force", status=2).stderr


def test_shards_do_not_number_their_slices_alike(scan):
    words = "run", "scan", *PLAIN, "--batch", "--shard", "1/2", "-o", "out.h5", "--export", "x_{}.tif"
    assert "`merge`" in cli(*words, status=2).stderr


def test_the_source_of_an_older_result_is_kept_too():
    shutil.copy(ROOT / "tests/fixtures/result_v2.h5", "result.h5")
    Path("series.mrc").write_text("the raw scan")
    assert "never replaced" in cli("export", "result.h5", "-o", "series.mrc", "--force", status=2).stderr


def test_resume_replaces_only_its_own_exports(scan):
    names = "x.ome.tif", "x.mat", "x.nii.gz", "x.mrc", "x.cfl", "x.csv", "x_{}.png"
    words = "run", "scan", *PLAIN, "-o", "out.h5", "--resume", *(word for name in names for word in ("--export", name))
    Path("x.mat").write_text("a thesis")
    assert "x.mat exists" in cli(*words, status=2).stderr and not Path("out.h5").exists()
    Path("x.mat").unlink()
    cli(*words)
    whole = contents()
    Path("x_0002.png").unlink()
    assert "already complete" in cli(*words).stderr and contents() == whole
    Path("x.mat").write_text("a thesis")
    cli(*words, status=2)
    assert Path("x.mat").read_text() == "a thesis"


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_shorter_export_leaves_no_stale_slices(scan, suffix):
    cli("run", "scan", *PLAIN, "-o", "out.h5", "--export", f"x_{{}}.{suffix}")
    shorter = "run", "scan", *PLAIN, "--slices", "1:3", "-o", "out.h5", "--export", f"x_{{}}.{suffix}", "--force"
    cli(*shorter)
    assert sorted(path.name for path in Path().glob("x_*")) == [f"x_000{at}.{suffix}" for at in (0, 1)]
    shutil.copy("flat.tif", f"x_2024.{suffix}")
    before = contents()
    assert "x_2024" in cli(*shorter, status=2).stderr and contents() == before


@pytest.mark.parametrize(
    ("source", "names", "words"),
    [
        ("line", ["x.tif"], "1-D"),
        ("scan", ["x.png"], "one picture"),
        ("colour", ["x.nii"], "colours"),
        ("scan", ["absent/x.tif"], "cannot write"),
        ("scan", ["x_{}.tif", "x_0001.tif"], "different files"),
        ("scan", ["x.jpg"], "suffix"),
    ],
)
def test_an_export_that_cannot_succeed_is_refused_before_the_solve(rng, scan, source, names, words):
    save("line", gaussian_fields(rng)[0])
    save("colour", {"y": rng.random((8, 8, 3)), "operator": {"kind": "mask", "mask": np.ones((8, 8, 3))}})
    before, exports = contents(), (word for name in names for word in ("--export", name))
    done = cli("run", source, *PLAIN * (source == "scan"), "-o", "out.h5", "--log-jsonl", "log", *exports, status=2)
    assert words in done.stderr and contents() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_killed_export_leaves_nothing_behind(rng, number):
    y = rng.random((3000, 2, 4))
    cli(
        "run",
        save("a.h5", {"y": y, "operator": {"kind": "mask", "mask": np.ones(y.shape), "axes": "z,y,x"}}),
        "-o",
        "out.h5",
        "--algorithm",
        "linear",
    )
    Path("slices").mkdir()
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a child inherits a signal that is ignored
    job = start("export", "out.h5", "-o", "slices/{}.tif", preexec_fn=heeding)
    wait_for(lambda: next(Path("slices").rglob("*.tif"), None))
    job.send_signal(number)
    assert job.wait() != 0 and not list(Path("slices").glob("*.tif"))
    if number == signal.SIGKILL:  # nothing can tidy up after that but the next writer
        cli("export", "out.h5", "-o", "slices/{}.tif")
    assert all(path.suffix == ".tif" for path in Path("slices").iterdir())


def test_config_repeats_a_raw_run_from_anywhere(scan, monkeypatch):
    options = "--views", "::2", "--slices", "1:4", "--centre", 15.2, "--flats", "flat.tif", "--signed", "--lean", 1.5
    cli("run", "scan", *PLAIN, *options, "-o", "first.h5")
    cli("import", "scan", "--angles", "0:180", "-o", "problem.h5")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "centre = 15.2" in cli("run", "../scan", "--config", "../first.h5", "-o", "again.h5").stderr
    assert np.array_equal(read("again.h5"), read("../first.h5")) and len(read("again.h5")) == 3
    cli("run", "../scan", "--config", "again.h5", "--slices", "0:2", "-o", "fewer.h5")
    cli("run", "../problem.h5", "--config", "again.h5", "-o", "whole.h5")
    assert (len(read("fewer.h5")), len(read("whole.h5"))) == (2, 5)
