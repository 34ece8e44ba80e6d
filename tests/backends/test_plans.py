"""Real TensorRT-RTX plans, built on the CPU, and the refusals that stand between a plan and TensorRT."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from unittest.mock import MagicMock

import nibabel as nib
import pytest
from backend_cases import refusal, without_a_gpu
from click.testing import CliRunner

from hsganet.export.cli import main as hsg_export
from hsganet.runtime.cli.build import main as hsg_build
from hsganet.runtime.cli.run import main as hsg_run
from hsganet.runtime.engine.build import _choose_architecture
from hsganet.runtime.engine.library import library
from hsganet.runtime.engine.plan import Plan, plugins_path
from hsganet.runtime.errors import InputError
from hsganet.runtime.example import example_images
from hsganet.runtime.gpu import Gpu
from hsganet.training.cli.train import main as hsg_train


def succeed(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    images = example_images((40, 48, 56))
    for name in ("moving", "fixed"):
        nib.save(nib.Nifti1Image(*images[name]), folder / f"{name}.nii")
    return folder / "moving.nii", folder / "fixed.nii"


@pytest.fixture(scope="module")
def built(scans, tmp_path_factory):
    """The folder in which a preset went from two training steps to a plan, and what hsg-build said."""
    done = {}

    def build(preset):
        if preset not in done:
            run = tmp_path_factory.mktemp(preset)
            succeed(hsg_train, scans[0].parent, "-o", run, "--preset", preset, "--steps", 2, "--shape", 32, 32, 48)
            succeed(hsg_export, "--ckpt", run / "best.pt", "-o", run / "model.onnx")
            done[preset] = run, succeed(hsg_build, run / "model.onnx", "-o", run / "engine.plan", "--rtx", "--sm", 89)
        return done[preset]

    return build


@pytest.fixture
def plan(built, tmp_path, monkeypatch):
    for name in ("model.onnx", "engine.plan", "engine.plan.json"):
        shutil.copy(built("paper")[0] / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "engine.plan"


@pytest.mark.parametrize("name", ["pyramid", "paper"])
def test_two_training_steps_become_a_plan(built, name):
    folder, said = built(name)
    plan = Plan.read(folder / "engine.plan")
    assert (plan.description.preset, plan.sm, plan.package, plan.plugins) == (name, 89, "tensorrt_rtx", None)
    assert plan.content[1:4] == b"trt" and len(plan.content) > 500_000  # TensorRT's magic, and the weights
    assert "without plugins" in said
    assert all(isinstance(value, str) for value in json.loads((folder / "engine.plan.json").read_text()).values())


def test_tensorrt_parses_the_exported_file_as_it_is(preset):
    tensorrt = library("tensorrt_rtx")
    network = tensorrt.trt.Builder(tensorrt.logger).create_network(0)
    parser = tensorrt.trt.OnnxParser(network, tensorrt.logger)
    assert parser.parse(preset[1].read_bytes()), parser.get_error(0)
    assert network.get_output(0).name == "displacement"


@without_a_gpu
@pytest.mark.parametrize("with_json", [True, False])
def test_a_plan_without_a_gpu_says_so_and_what_to_run(plan, scans, with_json):
    if not with_json:
        plan.with_suffix(".plan.json").unlink()
    assert re.search(r"engine\.plan.*no GPU.*`hsg-run MOVING FIXED`", refusal(hsg_run, plan, *scans, "-o", "result"))
    assert not (plan.parent / "result").exists()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("engine.plan", lambda whole: whole[:-1], "cut short"),
        ("engine.plan", lambda whole: b"", "cut short"),
        ("engine.plan", lambda whole: whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:], "checksum"),
        ("engine.plan.json", lambda whole: whole[:500], "can't be read"),
        ("engine.plan.json", lambda whole: b"[]", "can't be read"),
        ("engine.plan.json", lambda whole: whole.replace(b'"plan_format": "1"', b'"plan_format": "2"'), "format 2"),
    ],
)
def test_a_damaged_plan_is_refused_with_the_command_that_rebuilds_it(plan, scans, name, damage, cause):
    target = plan.with_name(name)
    target.write_bytes(damage(target.read_bytes()))
    assert re.search(f"{name}: .*{cause}.*`hsg-build model.onnx -o ", refusal(hsg_run, plan, *scans))


def test_the_command_in_a_refusal_does_rebuild_the_plan(plan, scans):
    renamed = plan.with_name("my engine.plan")
    plan.with_suffix(".plan.json").rename(renamed.with_suffix(".plan.json"))
    renamed.write_bytes(plan.read_bytes()[:1000])
    [command] = re.findall("`hsg-build (.*)`", refusal(hsg_run, renamed, *scans))
    succeed(hsg_build, *shlex.split(command))
    assert Plan.read(renamed).package == "tensorrt_rtx"


def test_a_plan_for_another_gpu_or_version_is_refused(plan):
    read, version = Plan.read(plan), library("tensorrt_rtx").version
    read.require(Gpu(0, "an Ada card", 89), version)
    with pytest.raises(InputError, match=r"for SM 89.*is SM 86.*`hsg-build model.onnx -o \S+ --rtx --device cuda:1`"):
        read.require(Gpu(1, "an Ampere card", 86), version)
    with pytest.raises(InputError, match=rf"{version}, and 9.9 is installed.*`hsg-build model.onnx -o \S+ --rtx`"):
        read.require(Gpu(0, "an Ada card", 89), "9.9")


def test_rtx_targets_the_current_gpu_when_its_architecture_is_not_listed():
    trt, config = library("tensorrt_rtx").trt, MagicMock()
    for sm, expected in ((90, trt.ComputeCapability.CURRENT), (89, trt.ComputeCapability.SM89)):
        _choose_architecture(trt, config, sm, gpu_is_present=True)
        config.set_compute_capability.assert_called_with(expected, 0)


def test_a_plugin_library_must_be_the_one_that_the_plan_was_built_with(plan):
    plugins_path(plan).write_bytes(b"one library")
    replace(Plan.read(plan), plugins=plugins_path(plan)).write_manifest()
    assert Plan.read(plan).plugins == plugins_path(plan)
    for damage in (lambda path: path.write_bytes(b"another"), lambda path: path.unlink()):
        damage(plugins_path(plan))
        with pytest.raises(InputError, match=r"plugin library.*hsg-build"):
            Plan.read(plan)


@without_a_gpu
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "no GPU.*--rtx --sm 89"),
        (["--rtx"], "no GPU.*--rtx --sm 89"),
        (["--sm", 89], "add --rtx"),
        (["--rtx", "--sm", 90], "builds for SM 75.*not 90"),
        (["--rtx", "--sm", 0], "not 0"),
        (["--rtx", "--sm", 89, "-o", "model.onnx"], "must end in .plan"),
        (["--rtx", "--sm", 89, "-o", "absent/engine.plan"], "can't be written"),
    ],
)
def test_a_refused_build_leaves_the_earlier_plan(plan, options, cause):
    before = {path: path.read_bytes() for path in plan.parent.iterdir()}
    assert re.search(cause, refusal(hsg_build, "model.onnx", *options))
    assert {path: path.read_bytes() for path in plan.parent.iterdir()} == before
