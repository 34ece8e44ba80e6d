"""The real libraries: compiled by nvcc and loaded, but with no GPU to run on."""

import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from hsganet import kernels
from hsganet.export.gpu_check import operators, plugins
from hsganet.kernels import build, cuda
from hsganet.kernels.cuda import toolchain
from hsganet.kernels.cuda.gpu import Gpu
from hsganet.runtime import InputError
from hsganet.runtime.engine import build as engine_build
from hsganet.runtime.gpu import gpus

ARCHITECTURES = {75, 80, 86, 89, 90, 120}
_KERNEL = re.compile(r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores, (\d+) bytes spill loads", re.S)


def compiled(report):
    """Each kernel's name, architecture and spilled bytes."""
    return [(name, int(sm), int(stores) + int(loads)) for name, sm, stores, loads in _KERNEL.findall(report)]


def test_every_kernel_compiles_without_spills(built):
    assert_compiled_without_spills(built, {75, 90})


@pytest.mark.slow
def test_the_default_build_has_every_architecture_without_spills(nvcc, tmp_path, monkeypatch):
    monkeypatch.setenv("HSG_CUDA_DIR", str(tmp_path))
    assert_compiled_without_spills(toolchain.build(), ARCHITECTURES)


def assert_compiled_without_spills(built, architectures):
    found = compiled(built.report)
    names = {name for name, _, _ in found}
    assert {(name, sm) for name, sm, _ in found} == {(name, sm) for name in names for sm in architectures}
    assert [kernel for kernel in found if kernel[2]] == []
    assert "warning" not in built.report
    for operator in ("max_relative_forward", "max_relative_scan", "warp_forward"):
        assert any(f"{operator}I6__half" in name for name in names) and any(f"{operator}If" in name for name in names)
    assert any("MatchPatch" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("source", sorted(cuda.SOURCES.rglob("*.cu")), ids=lambda path: path.name)
def test_each_source_compiles_alone_with_no_other_flag(nvcc, source, tmp_path):
    """From each architecture's own PTX, where the build shares one between them."""
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in ARCHITECTURES]
    command = [nvcc, "-std=c++17", "-c", "-Xptxas=-v", *targets, source, "-o", tmp_path / "alone.o"]
    found = compiled(subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    assert {sm for _, sm, _ in found} == ARCHITECTURES
    assert [kernel for kernel in found if kernel[2]] == []


def test_the_libraries_need_nothing_from_nvidia_and_export_only_their_own_names(built):
    for path, own in ((built.kernels, r"hsgk_\w+"), (built.plugins, "getCreators|setLoggerFinder|hsg_tensorrt_major")):
        if path:
            exports = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True).split()
            assert exports and all(re.fullmatch(own, name) for name in exports)
            assert not re.search("libcuda|libnv", subprocess.check_output(["readelf", "-d", path], text=True))


def test_a_gpu_that_is_not_there_is_an_error_and_not_a_crash(built):
    with pytest.raises(RuntimeError, match="CUDA"):
        kernels.analyse(kernels.Volume(np.eye(8)[None] + np.zeros((8, 1, 1)), np.eye(4)), device=Gpu(99, built.kernels))


def test_a_library_built_from_other_sources_is_not_used(built, monkeypatch):
    monkeypatch.setenv("HSG_CUDA_DIR", str(built.kernels.parent))
    assert (cuda.kernel_library(), cuda.plugin_library()) == (built.kernels, built.plugins)
    monkeypatch.setattr(cuda, "source_digest", lambda: "after an upgrade")
    assert (cuda.kernel_library(), cuda.plugin_library()) == (None, None)
    assert kernels.best_device("cuda:0") is kernels.CPU


@pytest.mark.parametrize(
    ("arguments", "folder", "message"),
    [
        (["--sm", "91"], "out", "--sm 91: this nvcc knows only"),
        (["--tensorrt-root", "nowhere"], "out", "nowhere: isn't TensorRT's root"),
        ([], "file/out", "can't be written"),
    ],
)
def test_the_command_names_what_is_wrong(nvcc, arguments, folder, message, tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(build.main, arguments, env={"HSG_CUDA_DIR": str(tmp_path / folder)})
    assert result.exit_code == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1


def test_the_command_says_when_nvcc_is_missing(monkeypatch):
    monkeypatch.setattr(toolchain, "find_tool", lambda name: None)
    result = CliRunner().invoke(build.main)
    assert result.exit_code == 2 and "nvcc wasn't found" in result.stderr


@pytest.fixture(scope="module")
def registry(tensorrt_root, built, tmp_path_factory):
    return plugins.Registry(built.plugins, tmp_path_factory.mktemp("registry"))


@pytest.mark.parametrize("layout", operators.LAYOUTS)
@pytest.mark.parametrize("dtype", operators.TYPES)
def test_the_plugins_survive_create_clone_shapes_serialise_and_restore(registry, layout, dtype):
    plugins.compare(registry, "cpu", operators.LAYOUTS[layout], operators.TYPES[dtype], enqueue=False)


def half(channels, layout=torch.contiguous_format):
    return torch.zeros(1, channels, 2, 3, 4, dtype=torch.float16).contiguous(memory_format=layout)


@pytest.mark.parametrize(
    ("name", "tensors", "k", "bits", "message"),
    [
        ("MaxRelative", [half(8), half(16)], 0, 64, "attributes are refused"),
        ("MaxRelative", [half(8), half(16)], 2, 0, "attributes are refused"),
        ("MaxRelative", [half(8), half(8), half(16)], 2, 64, "getOutputDataTypes failed"),
        ("MaxRelative", [half(8), half(16, torch.channels_last_3d)], 2, 64, "formats are refused"),
        ("MaxRelative", [half(n, torch.channels_last_3d) for n in (3, 6)], 2, 64, "formats are refused"),
        ("Warp", [half(8), half(3), half(8)], 0, 0, "formats are refused"),  # coordinates are never FP16
    ],
)
def test_the_plugins_refuse_what_they_cannot_do(registry, name, tensors, k, bits, message):
    with pytest.raises(AssertionError, match=message):
        registry.exercise(name, tensors, k, bits, enqueue=False)


def test_enqueue_reports_a_failed_launch(registry):
    if gpus():
        pytest.skip("here the launch would succeed")
    with pytest.raises(AssertionError, match="enqueue failed"):
        registry.exercise("MaxRelative", [half(8), half(16)], 2, 64)


def test_hsg_build_refuses_plugins_made_for_another_tensorrt(tensorrt_root, built, monkeypatch, tmp_path):
    monkeypatch.setenv("HSG_CUDA_DIR", str(built.plugins.parent))
    monkeypatch.setattr(engine_build, "_target", lambda *_: (None, 89))
    monkeypatch.setattr(engine_build, "library", lambda _: SimpleNamespace(version="1.0"))
    with pytest.raises(InputError, match=r"was built for TensorRT 1\d, and this is 1.0; set TENSORRT_ROOT"):
        engine_build.build_plan(None, tmp_path / "engine.plan")


def test_tensorrts_python_bindings_load_and_create_the_plugins(tensorrt_root, built):
    script = """
import sys, numpy as np, tensorrt_lean as trt
registry = trt.get_plugin_registry()
assert registry.load_library(sys.argv[1])
k = np.array([20], np.int64)
for name, fields in (("MaxRelative", [trt.PluginField("k", k, trt.PluginFieldType.INT64)]), ("Warp", [])):
    creator = registry.get_creator(name, "1", "hsg")
    assert [field.name for field in creator.field_names] == [field.name for field in fields]
    assert creator.create_plugin(name, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
"""
    subprocess.run([sys.executable, "-c", script, built.plugins], check=True)
