"""Verification against the model's reference output at first load, and the choice of a GPU backend."""

import random
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import onnx
import onnxruntime
import pytest
import torch

from hsganet.kernels import cuda
from hsganet.runtime import backends, gpu
from hsganet.runtime.backends import BUNDLED, Backend, open_backend
from hsganet.runtime.backends import openvino as openvino_backend
from hsganet.runtime.backends.onnxruntime import OnnxRuntimeBackend
from hsganet.runtime.errors import InputError
from hsganet.runtime.probe import ParityError

BACKEND_NAMES = ["openvino", "onnxruntime"]
CUDA_PROVIDER = "CUDAExecutionProvider"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def self_test_calls(monkeypatch):
    calls, self_test = [], Backend.self_test
    monkeypatch.setattr(Backend, "self_test", lambda backend: calls.append(backend.name) or self_test(backend))
    return calls


@pytest.fixture
def mock_gpu(monkeypatch):
    """Report one SM 90 GPU, and return the mock that replaces the first-use build."""
    monkeypatch.setattr(gpu, "_survey", lambda: ([gpu.Gpu(0, "Mock GPU", 90)], ""))
    monkeypatch.setattr(cuda, "ensure_kernel_library", ensure := MagicMock())
    return ensure


@pytest.mark.parametrize("name", BACKEND_NAMES)
def test_only_the_first_load_runs_the_probe(small_paper, self_test_calls, name):
    open_backend(small_paper[1], name, threads=1)
    open_backend(small_paper[1], name, threads=1)
    assert self_test_calls == [name]


def test_a_rebuilt_kernel_library_is_verified_again(small_paper, self_test_calls, monkeypatch):
    open_backend(small_paper[1], threads=1)
    monkeypatch.setattr(openvino_backend, "get_library_build_id", lambda: "rebuilt")
    open_backend(small_paper[1], threads=1)
    assert len(self_test_calls) == 2


@pytest.mark.parametrize("name", BACKEND_NAMES)
def test_a_corrupt_model_without_a_checksum_fails_its_probe_at_every_load(small_paper, tmp_path, name):
    content = small_paper[1].read_bytes().replace(b"hsg_weights_adler32", b"hsg_weights_ignored")
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    open_backend(path, name, threads=1)  # the cached pass must not apply to the corrupt file at the same path
    weights = next(tensor.raw_data for tensor in onnx.load(path).graph.initializer if "head" in tensor.name)
    path.write_bytes(content.replace(weights, bytes(len(weights))))
    for _ in range(2):
        with pytest.raises(ParityError, match=rf"model\.onnx: fails its probe with {name} on cpu"):
            open_backend(path, name, threads=1)


def test_any_zeroed_block_of_weights_is_refused(small_paper, tmp_path):
    content, generator = small_paper[1].read_bytes(), random.Random(0)
    tensors = [tensor.raw_data for tensor in onnx.load(small_paper[1]).graph.initializer if len(tensor.raw_data) > 4096]
    for size in (4, 64, 512, 4096) * 5:
        weights = generator.choice(tensors)
        offset = content.index(weights) + generator.randrange(len(weights) - size)
        (tmp_path / "model.onnx").write_bytes(content[:offset] + bytes(size) + content[offset + size :])
        with pytest.raises(InputError, match=r"model\.onnx: is corrupt"):
            open_backend(tmp_path / "model.onnx")


def test_onnxruntime_on_cuda_disables_tf32(small_paper, mock_gpu, monkeypatch):
    session_class = MagicMock(return_value=SimpleNamespace(get_providers=lambda: [CUDA_PROVIDER]))
    monkeypatch.setattr(onnxruntime, "InferenceSession", session_class)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    backend = OnnxRuntimeBackend(small_paper[1], "cuda:0", 1)
    assert session_class.call_args.args[2] == [(CUDA_PROVIDER, {"device_id": 0, "use_tf32": 0})]
    assert "Mock GPU" in backend.fingerprint


@pytest.mark.parametrize(
    ("torch_build", "providers", "expected"),
    [
        ("cuda", [CUDA_PROVIDER], ("pytorch", ".pt")),
        ("cpu", [CUDA_PROVIDER], ("onnxruntime", ".onnx")),
        (None, [CUDA_PROVIDER], ("onnxruntime", ".onnx")),
        (None, [], None),
    ],
)
def test_the_bundled_model_uses_the_installed_gpu_backend(mock_gpu, monkeypatch, torch_build, providers, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: torch_build == "cuda")
    if torch_build is None:
        monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(backends, "_backend_class", get_class := MagicMock())
    if expected is None:
        with pytest.raises(InputError, match=r"\.\[cuda\].*\.\[onnxruntime-gpu\]"):
            open_backend(device="cuda")
        return
    mock_gpu.side_effect = lambda sm: get_class.assert_not_called()
    open_backend(device="cuda", threads=1)
    mock_gpu.assert_called_once_with(90)
    get_class.assert_called_once_with(expected[0])
    get_class.return_value.assert_called_once_with(BUNDLED.with_suffix(expected[1]), "cuda:0", 1)
