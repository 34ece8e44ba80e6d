"""hsg-run --pairs, on this machine and on a real Dask cluster on loopback."""

import csv
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
from grids import motion
from runtime_helpers import SCRIPTS, assert_refused, hsg_run, report, save, snapshot

from hsganet import kernels
from hsganet.runtime import InputError, Registrar, Transform
from hsganet.runtime import registrar as registrar_module
from hsganet.runtime.cohort import local
from hsganet.runtime.cohort.cluster import run_on_cluster
from hsganet.runtime.cohort.table import read_pairs
from hsganet.runtime.cohort.worker import Settings

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def make_study(folder, example, good):
    """`good` different pairs with one fixed image, and three bad rows among them."""
    save(folder / "template.nii.gz", *example.fixed)
    rng = np.random.default_rng(0)
    rows = [f"sub-{index}/T1.nii.gz,template.nii.gz" for index in range(good)]
    for index in range(good):
        (folder / f"sub-{index}").mkdir()
        moved = motion(rng.uniform(0, 10), axis=rng.normal(size=3), shift=rng.normal(0, 10, 3)) @ example.moving[1]
        save(folder / f"sub-{index}" / "T1.nii.gz", example.moving[0], moved)
    (folder / "cut.nii.gz").write_bytes((folder / "template.nii.gz").read_bytes()[:9000])
    for place, row in (
        (good, "missing.nii.gz,template.nii.gz"),
        (good // 2, "cut.nii.gz,template.nii.gz"),
        (1, "a.nii,"),
    ):
        rows.insert(place, row)
    (folder / "pairs.csv").write_text("\n".join(["moving,fixed", *rows]))
    return folder / "pairs.csv"


def summary(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))


def results(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("[!.]*/report.json")}


def assert_complete(output, good, registrar):
    """Each good row has the result of a single run, each bad one has its cause, and nothing else is left."""
    assert len(results(output)) == good
    assert {path.name for path in output.iterdir()} == {*results(output), "summary.csv", "summary.html"}
    errors = [row["message"] for row in summary(output) if row["verdict"] != "pass"]
    for message, cause in zip(errors, ("'fixed' is empty", "cut.nii.gz: is cut short", "no such file"), strict=True):
        assert cause in message
    fixed = registrar.analyse(output.parent / "template.nii.gz")
    for index in range(good):
        single = registrar.register(output.parent / f"sub-{index}" / "T1.nii.gz", fixed)
        np.testing.assert_array_equal(
            Transform.load(output / f"sub-{index}_T1_to_template").field.data, single.field.data
        )


def wait_for(condition, *processes):
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes)
        time.sleep(0.02)


@pytest.fixture(scope="module")
def single(small_model):
    return Registrar(small_model, threads=1)


@contextmanager
def running(*line, **options):
    with subprocess.Popen([SCRIPTS / line[0], *map(str, line[1:])], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("device", "jobs"), [("cpu", 1), ("cuda:0", 2)])
def test_the_model_and_the_template_load_once(tmp_path, example, small_model, monkeypatch, device, jobs):
    monkeypatch.setattr(local, "choose_device", lambda *_: device)  # the model still runs on the CPU
    calls = []
    for module, name in ((kernels, "analyse"), (registrar_module, "open_backend")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k))
    table = make_study(tmp_path, example, 6)
    run = hsg_run(small_model, "--pairs", table, "-o", tmp_path / "out", "--affine-only", "--jobs", jobs)
    assert run.exit_code == 3
    assert "[9/9]" in run.stderr
    assert "6 passed, 3 not registered" in run.stdout
    assert (calls.count("open_backend"), calls.count("analyse")) == (1, 7)


def test_a_killed_cohort_resumes(tmp_path, example, small_model, single):
    line = small_model, "--pairs", make_study(tmp_path, example, 6), "-o", tmp_path / "out", "--jobs", 2, "--threads", 2
    with running("hsg-run", *line) as run:
        wait_for(lambda: len(results(tmp_path / "out")) >= 2, run)
    finished = results(tmp_path / "out")
    assert len(finished) < 6
    assert hsg_run(*line).exit_code == 3
    assert finished.items() <= results(tmp_path / "out").items()
    assert_complete(tmp_path / "out", 6, single)


def test_resuming_keeps_no_result_of_another_request(tmp_path, scans, small_model):
    study = tmp_path / "study"
    study.mkdir()
    for name in ("a", "b"):
        shutil.copy(scans.moving, study / f"{name}.nii.gz")
    (study / "pairs.csv").write_text(
        f"moving,fixed,labels\na.nii.gz,{scans.fixed},{scans.moving_labels}\nb.nii.gz,{scans.fixed},\n"
    )

    def verdicts(*options):
        hsg_run(small_model, "--pairs", study / "pairs.csv", "-o", study / "out", "--affine-only", *options)
        return [row["verdict"] for row in summary(study / "out")]

    assert verdicts() == ["pass", "pass"]
    assert ["warped_labels.nii.gz" in report(study / "out" / f"{name}_to_fixed")["files"] for name in "ab"] == [
        True,
        False,
    ]
    study = study.rename(tmp_path / "moved")
    first = results(study / "out")
    assert verdicts("--jacobian") == ["error", "error"]
    shutil.copy(scans.fixed, study / "b.nii.gz")
    assert verdicts() == ["pass", "error"]
    assert "--force" in summary(study / "out")[1]["message"]
    assert results(study / "out") == first
    assert verdicts("--force") == ["pass", "pass"]
    assert results(study / "out").items() & first.items() == {("a_to_fixed", first["a_to_fixed"])}


def test_every_row_gets_its_own_folder_inside_the_output(tmp_path):
    rows = {
        "/data/s1/anat/T1.nii.gz,mni.nii,": "s1_anat_T1_to_mni",
        "/data/s2/anat/T1.nii.gz,mni.nii,": "s2_anat_T1_to_mni",
        "../other/.b.mgz,./mni.nii,": "b_to_mni",
        "c.nii,mni.nii,Visit 1": "Visit 1",
        "d.nii,mni.nii,visit 1": None,
        "d.nii,mni.nii,../up": None,
        "d.nii,mni.nii,..": None,
        "d.nii,mni.nii,summary.csv": None,
    }
    (tmp_path / "pairs.csv").write_text("\n".join(["moving,fixed,name", *rows]))
    outputs = [row.job and row.job.output for row in read_pairs(tmp_path / "pairs.csv", Path("/out"), {})]
    assert outputs == [name and Path("/out", name) for name in rows.values()]


def test_two_columns_of_labels_must_agree(tmp_path):
    (tmp_path / "pairs.csv").write_text(
        "moving,fixed,labels,moving_labels\na.nii,f.nii,,x.nii\nb.nii,f.nii,y.nii,x.nii"
    )
    agreed, ambiguous = read_pairs(tmp_path / "pairs.csv", Path("/out"), {})
    assert (agreed.job.labels.name, ambiguous.job) == ("x.nii", None)


def test_a_users_file_named_like_the_summary_is_kept(tmp_path, scans):
    (tmp_path / "summary.csv").write_text(f"moving,fixed\n{scans.moving},{scans.fixed}\n")
    before = snapshot(tmp_path)
    assert_refused(hsg_run("--pairs", tmp_path / "summary.csv", "-o", tmp_path, "--force"), "summary.csv: isn't")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("good", [9, pytest.param(197, marks=pytest.mark.slow)])
def test_a_cluster_survives_a_killed_worker_and_a_killed_client(tmp_path, example, small_model, single, good):
    output, contact = tmp_path / "out", tmp_path / "scheduler.json"
    worker_line = "dask", "worker", "--scheduler-file", contact, "--nthreads", 1, "--no-nanny", *LOOPBACK
    quiet = {"stderr": subprocess.DEVNULL, "cwd": small_model.parent}
    table, memory = make_study(tmp_path, example, good), {}

    def progress():
        done = len(results(output))
        memory[done] = max(memory.get(done, 0), psutil.Process(survivor.pid).memory_info().rss)
        return done

    with (
        running("dask", "scheduler", "--port", 0, "--scheduler-file", contact, *LOOPBACK, **quiet) as scheduler,
        running(*worker_line, **quiet) as doomed,
        running(*worker_line, **quiet) as survivor,
    ):
        wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"), scheduler)
        line = small_model, "--pairs", table, "-o", output, "--scheduler", json.loads(contact.read_text())["address"]
        with running("hsg-run", *line) as client:
            wait_for(lambda: progress() >= good // 4, client)
            listeners = {
                process: {
                    each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
                }
                for process in (scheduler, survivor, client)
            }
            assert listeners == {scheduler: {"127.0.0.1"}, survivor: {"127.0.0.1"}, client: set()}
            doomed.kill()
            wait_for(lambda: progress() >= good // 2, client)
        assert progress() < good
        with running("hsg-run", *line) as client:
            wait_for(lambda: progress() and client.poll() is not None, scheduler, survivor)
        assert client.returncode == 3
        assert_refused(hsg_run("missing.onnx", *line[1:]), "missing.onnx")

    assert_complete(output, good, single)
    if good > 100:
        quarters = [max(size for done, size in memory.items() if done * 4 // (good + 1) == n) for n in range(4)]
        assert quarters[3] < 1.1 * quarters[1], quarters


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler process on loopback, with the attribute `address`."""
    contact = tmp_path / "scheduler.json"
    command = "dask", "scheduler", "--port", 0, "--scheduler-file", contact, *LOOPBACK
    with running(*command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"), process)
        process.address = json.loads(contact.read_text())["address"]
        yield process


def start_worker(scheduler, **options):
    command = "dask", "worker", scheduler.address, "--nthreads", 1, "--no-nanny", *LOOPBACK
    return running(*command, stderr=subprocess.DEVNULL, **options)


@pytest.mark.slow
@pytest.mark.parametrize("has_worker", [False, True])
def test_a_lost_scheduler_is_one_line(tmp_path, example, small_model, scheduler, has_worker):
    arguments = small_model, "--pairs", make_study(tmp_path, example, 20), "-o", tmp_path / "out"
    with (
        start_worker(scheduler) if has_worker else nullcontext(),
        running("hsg-run", *arguments, "--scheduler", scheduler.address, stderr=subprocess.PIPE, text=True) as client,
    ):
        if has_worker:
            wait_for(lambda: results(tmp_path / "out"), client)
        else:
            with distributed.Client(scheduler.address, set_as_default=False) as observer:
                wait_for(lambda: observer.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), client)
        scheduler.kill()
        stderr = client.communicate(timeout=120)[1]
    [line] = [line for line in stderr.splitlines() if not line.startswith("[")]
    assert client.returncode == 2 and "lost the connection to the Dask scheduler" in line


@pytest.mark.slow
def test_a_worker_with_another_version_registers_nothing_whenever_it_joins(tmp_path, example, small_model, scheduler):
    (metadata := tmp_path / "old" / "hsganet-0.1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: hsganet\nVersion: 0.1.0\n")
    search_path = os.pathsep.join(filter(None, [str(metadata.parent), os.environ.get("PYTHONPATH")]))
    old_environment = os.environ | {"PYTHONPATH": search_path}
    rows = read_pairs(make_study(tmp_path, example, 6), tmp_path / "out", {"affine_only": True})
    settings, message = Settings(small_model), r"version of a Dask worker on .* is 0\.1\.0, expected"
    with (
        start_worker(scheduler),
        distributed.Client(scheduler.address, set_as_default=False) as observer,
        run_on_cluster([row for row in rows if row.name.startswith("sub")], settings, scheduler.address) as arriving,
        start_worker(scheduler, env=old_environment),
    ):
        observer.wait_for_workers(2)
        outcomes = list(arriving)
        with pytest.raises(InputError, match=message), run_on_cluster(rows, settings, scheduler.address):
            pass
    errors = [outcome.message for outcome in outcomes if outcome.verdict != "pass"]
    assert errors and all(re.search(message, error) for error in errors)
    assert len(results(tmp_path / "out")) == 6 - len(errors)


@pytest.mark.slow
def test_a_local_cohorts_memory_is_flat(tmp_path, example, small_model):
    sizes = []
    with running("hsg-run", small_model, "--pairs", make_study(tmp_path, example, 100), "-o", tmp_path / "out") as run:
        for done in (25, 95):
            wait_for(lambda done=done: len(results(tmp_path / "out")) >= done, run)
            sizes.append(int(Path(f"/proc/{run.pid}/status").read_text().split("VmHWM:")[1].split()[0]))
    assert sizes[1] < 1.1 * sizes[0], sizes
