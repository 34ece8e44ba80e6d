"""A result folder appears whole or not at all, and nothing of the user's is lost."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from runtime_helpers import SCRIPTS, assert_refused, hsg_apply, hsg_run, process, report, snapshot

from hsganet.runtime import InputError, Transform
from hsganet.runtime.files import atomic_path
from hsganet.runtime.folder import REPORT_FORMAT, ResultFolder, read_report
from hsganet.runtime.permissions import restrict_permissions

# Replaces a result, and dies as by kill -9 just before its n-th change to the file system.
REPLACE = f"""
import json, os, signal, sys
from hsganet.runtime.folder import ResultFolder

folder, text, countdown = sys.argv[1], sys.argv[2], [int(sys.argv[3])]

def hook(event, arguments):
    if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        countdown[0] -= 1
        if countdown[0] == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
with ResultFolder.claim(folder) as claimed, claimed.staged(force=True) as staging:
    (staging / "a").write_text(text)
    (staging / "b").write_text(text)
    image = dict(path=None, grid=None)
    report = dict(verdict="pass", causes=[], advice=[], notes=[], quality=dict(), moving=image, fixed=image)
    (staging / "report.json").write_text(json.dumps(dict(report, format="{REPORT_FORMAT}", files=["a", "b"])))
"""


def replace(folder, text, step=0):
    return subprocess.run([sys.executable, "-c", REPLACE, folder, text, str(step)]).returncode


def test_a_kill_at_any_step_leaves_a_whole_result_or_none_and_the_next_run_tidies_up(tmp_path):
    first = tmp_path / "first"
    assert replace(first / "out", "old") == 0
    (first / "out" / "notes.txt").write_text("mine")
    for step in itertools.count(1):
        folder = shutil.copytree(first, tmp_path / str(step)) / "out"
        status = replace(folder, "new", step)
        if folder.exists():
            assert (folder / "report.json").exists()
            assert (folder / "a").read_text() == (folder / "b").read_text()
        with ResultFolder.claim(folder):
            pass
        assert os.listdir(folder.parent) == ["out"], step
        assert sorted(os.listdir(folder)) == ["a", "b", "notes.txt", "report.json"]
        assert (folder / "notes.txt").read_text() == "mine"
        if status != -signal.SIGKILL:
            break
    assert (status, (folder / "a").read_text()) == (0, "new")
    assert step > 10


def test_a_folder_made_after_a_kill_in_the_swap_costs_no_result(tmp_path):
    assert replace(tmp_path / "out", "old") == 0
    (tmp_path / "out").rename(tmp_path / "out.hsg-old")
    (tmp_path / "out").mkdir()
    with ResultFolder.claim(tmp_path / "out"):
        assert (tmp_path / "out" / "a").read_text() == "old"


def test_a_write_that_the_disk_refuses_keeps_the_earlier_result(tmp_path, small_model, scans, result_folder):
    """A limit on file size fails a write part of the way through, as a full disk does."""
    shutil.copytree(result_folder, tmp_path / "out")
    before = snapshot(tmp_path)
    run = process("hsg-run", small_model, scans.moving, scans.fixed, "-o", tmp_path / "out", "--force", limit="-f 1000")
    assert_refused(run, "out: can't be written")
    assert snapshot(tmp_path) == before


def test_a_disk_found_full_only_on_flushing_leaves_nothing(tmp_path, registered, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="out: can't be written: No space left"):
        registered.save(tmp_path / "new" / "out")
    with (
        pytest.raises(InputError, match="file: can't be written: No space left"),
        atomic_path(tmp_path / "file") as path,
    ):
        path.write_text("new")
    assert snapshot(tmp_path) == {"file": b"old"}


def test_a_folder_that_another_run_is_writing_is_refused(tmp_path, scans):
    with ResultFolder.claim(tmp_path / "out"):
        assert_refused(hsg_run(scans.moving, scans.fixed, "-o", tmp_path / "out", "--force"), "another run")
    assert snapshot(tmp_path) == {}


def test_of_two_runs_at_once_one_wins_whole(tmp_path, small_model, scans):
    pairs = [(scans.moving, scans.fixed), (scans.fixed, scans.moving)]
    runs = [subprocess.Popen([SCRIPTS / "hsg-run", small_model, *pair, "-o", tmp_path / "out"]) for pair in pairs]
    statuses = [run.wait() for run in runs]
    assert sorted(statuses) == [0, 2]
    assert report(tmp_path / "out")["moving"]["path"] == str(pairs[statuses.index(0)][0])
    Transform.load(tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_force_replaces_our_files_and_keeps_the_users(tmp_path, registered, result_folder):
    folder = shutil.copytree(result_folder, tmp_path / "out")
    (folder / "stats").mkdir()
    (folder / "stats" / "volumes.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds a result; use --force"):
        registered.save(folder)
    (tmp_path / "link").symlink_to(folder)
    registered.save(tmp_path / "link", force=True)
    assert set(snapshot(folder)) == {*report(folder)["files"], "report.json", "stats", "stats/volumes.csv"}
    assert "jacobian.nii.gz" not in report(folder)["files"]

    (folder / "qc.html").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"qc\.html: isn't part of the earlier result"):
        registered.save(folder, force=True, qc=True)
    assert snapshot(tmp_path) == before


def test_force_never_replaces_an_input_or_another_folder(tmp_path, scans, result_folder):
    folder = shutil.copytree(result_folder, tmp_path / "out")
    (tmp_path / "link.nii.gz").symlink_to(folder / "warped.nii.gz")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "report.json").write_text('{"verdict": "pass", "files": []}')
    before = snapshot(tmp_path)
    for inputs in (
        [tmp_path / "link.nii.gz", scans.fixed],
        [scans.moving, scans.fixed, "--init", folder / "affine_only.mat"],
    ):
        assert_refused(hsg_run(*inputs, "-o", folder, "--force"), "is an input")
    assert_refused(hsg_run(scans.moving, scans.fixed, "-o", tmp_path / "theirs", "--force"), "aren't a result")
    assert snapshot(tmp_path) == before


def test_an_empty_folder_is_taken_and_stays_private(tmp_path, registered):
    (tmp_path / "out").mkdir(0o700)
    registered.save(tmp_path / "out")
    assert report(tmp_path / "out")["verdict"] == "pass"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "file").touch(0o600)
    with atomic_path(tmp_path / "file") as path:
        path.write_text("new")
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def permissive_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(("input_mode", "file_mode"), [(0o600, 0o600), (0o440, 0o640), (0o444, 0o644)])
def test_a_result_is_no_more_readable_than_its_inputs(
    tmp_path, small_model, scans, permissive_umask, input_mode, file_mode
):
    for path, mode in ((scans.moving, input_mode), (scans.fixed, 0o644)):
        shutil.copyfile(path, tmp_path / path.name).chmod(mode)
    inputs = tmp_path / scans.moving.name, tmp_path / scans.fixed.name
    assert hsg_run(small_model, *inputs, "-o", tmp_path / "out", "--affine-only").exit_code == 0
    assert {get_mode(path) for path in (tmp_path / "out").iterdir()} == {file_mode}
    assert get_mode(tmp_path / "out") == file_mode | (file_mode & 0o444) >> 2


def test_temporary_files_are_private_while_they_are_written(tmp_path, permissive_umask):
    (private := tmp_path / "input").touch(0o600)
    with atomic_path(tmp_path / "file", [private]) as path:
        assert get_mode(path) == 0o600
    (tmp_path / "out").mkdir(0o755)
    with ResultFolder.claim(tmp_path / "out") as claimed, claimed.staged(inputs=[private]) as staging:
        assert get_mode(staging) == 0o700
    assert get_mode(tmp_path / "out") == 0o755


def test_an_output_is_not_readable_by_a_group_that_cannot_read_the_input(tmp_path, monkeypatch):
    other_groups = [54321] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {os.getegid()})
    if not other_groups:
        pytest.skip("the user belongs to one group only")
    for name in ("input", "shared", "private"):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(0o640)
    os.chown(tmp_path / "input", -1, other_groups[0])
    restrict_permissions(tmp_path / "shared", [tmp_path / "input"])
    assert (get_mode(tmp_path / "shared"), (tmp_path / "shared").stat().st_gid) == (0o640, other_groups[0])
    restrict_permissions(tmp_path / "private", [tmp_path / "input", tmp_path / "private"])  # two different groups
    assert get_mode(tmp_path / "private") == 0o600


SIGNALLED_COMMAND = """
import os, sys, time
from pathlib import Path
from hsganet.runtime.cli import base
from hsganet.runtime.files import atomic_path
from hsganet.runtime.folder import ResultFolder

def write_outputs():
    directory = Path(os.environ["OUTPUT_DIRECTORY"])
    with atomic_path(directory / "file"), ResultFolder.claim(directory / "out") as claimed, claimed.staged():
        print(flush=True)
        for _ in range(6000):  # A signal that arrives just before a sleep is handled only after it.
            time.sleep(0.01)

getattr(base, sys.argv.pop())(write_outputs)()
"""


@pytest.mark.parametrize("decorator", ["command", "brief_command"])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_a_termination_signal_leaves_no_temporary_file(tmp_path, decorator, signal_number):
    with subprocess.Popen(
        [sys.executable, "-c", SIGNALLED_COMMAND, decorator],
        env=os.environ | {"OUTPUT_DIRECTORY": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # in case the tests run under nohup
    ) as child:
        child.stdout.readline()
        assert len(os.listdir(tmp_path)) == 3
        child.send_signal(signal_number)
        assert (child.wait(), child.stderr.read(), os.listdir(tmp_path)) == (-signal_number, b"", [])


def test_a_report_with_any_key_missing_or_mistyped_is_read_or_refused_with_a_message(tmp_path, result_folder):
    directory, original = shutil.copytree(result_folder, tmp_path / "out"), report(result_folder)
    required_keys = {"verdict", "causes", "advice", "notes", "files", "quality", "moving", "fixed"}
    for key, value in itertools.product(original.keys() - {"format"}, ["absent", None, 7, "text", [[]], {"a": []}]):
        corrupt = {name: original[name] for name in original if name != key} | (
            {} if value == "absent" else {key: value}
        )
        (directory / "report.json").write_text(json.dumps(corrupt))
        if key in required_keys:
            with pytest.raises(InputError, match=rf"report\.json: is damaged \(the key '{key}'"):
                Transform.load(directory)
        else:
            assert read_report(directory)["verdict"] == "pass"


@pytest.mark.parametrize(
    "content", [b"", b'{"format": "hsganet-res', bytes(500), b"\xff\xfe\xff", b"[]", b"[" * 10**6], ids=len
)
def test_an_unparsable_report_is_named_and_its_result_is_kept(tmp_path, scans, result_folder, content):
    directory = shutil.copytree(result_folder, tmp_path / "out")
    (directory / "report.json").write_bytes(content)
    before = snapshot(tmp_path)
    assert_refused(hsg_apply(directory, scans.moving, tmp_path / "warped.nii"), "report.json: is damaged")
    assert_refused(hsg_run(scans.moving, scans.fixed, "-o", directory, "--force"), "report.json: is damaged")
    assert snapshot(tmp_path) == before
