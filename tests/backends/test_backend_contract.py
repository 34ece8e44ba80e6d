"""One contract over every backend that can run here, and what is said of those that can't."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backend_cases import SMALL, real_pair, without_a_gpu

from hsganet.runtime.backends import BUNDLED, open_backend, read_description
from hsganet.runtime.errors import InputError
from hsganet.runtime.phantom import phantom_pair

PAIR = phantom_pair(SMALL)


@pytest.fixture(scope="module", params=["openvino", "onnxruntime", "pytorch"])
def backend(request, small_paper):
    return open_backend(small_paper[request.param != "pytorch"], request.param)


def test_it_describes_itself_and_gives_pytorchs_answer(backend, small_paper):
    assert (backend.device, backend.description.shape, backend.description.preset) == ("cpu", SMALL, "paper")
    assert read_description(backend.path).summary() == backend.description.summary()
    result = read_description(small_paper[1]).probe.check(backend.predict, SMALL)
    assert result.passed and result.displacement > 2


def test_results_are_the_callers_whatever_the_thread_or_layout(backend):
    forward = backend.predict(PAIR.moving, PAIR.fixed)
    kept = forward.copy()
    frozen = np.asfortranarray(PAIR.moving)
    frozen.flags.writeable = False
    with ThreadPoolExecutor(2) as pool:
        backward, again = pool.map(backend.predict, [PAIR.fixed, frozen], [PAIR.moving, PAIR.fixed])
    assert forward.shape == (3, *SMALL) and forward.dtype == np.float32
    np.testing.assert_array_equal(forward, kept)
    np.testing.assert_allclose(again, kept, atol=1e-3)
    assert np.abs(backward - kept).mean() > 0.1


def test_wrong_inputs_never_reach_it(backend):
    for wrong in (PAIR.moving[1:], PAIR.moving.astype(float)):
        with pytest.raises(ValueError, match="moving must be float32"):
            backend.predict(wrong, PAIR.fixed)


@pytest.mark.parametrize("name", ["openvino", "onnxruntime"])
def test_parity_on_a_real_pair(data, preset, name):
    backend = open_backend(preset[1], name)
    pair = real_pair(data, preset[0], backend.description.shape)
    pair.assert_parity(backend.predict(*pair.inputs))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.onnx", lambda whole: b"", "has no hsganet description"),
        ("cut.onnx", lambda whole: whole[: len(whole) // 2], "cut short"),
        ("text.onnx", lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX file"),
        ("newer.onnx", lambda whole: whole.replace(b"hsg_format\x12\x012", b"hsg_format\x12\x013"), "model format 3"),
        ("unknown.onnx", lambda whole: whole.replace(b"LeakyRelu", b"LeakyRule"), "can't load it"),
        ("model.bin", lambda whole: whole, "not a model"),
    ],
)
@pytest.mark.parametrize("backend_name", ["openvino", "onnxruntime"])
def test_a_bad_model_is_named_with_the_cause(small_paper, tmp_path, name, content, cause, backend_name):
    (tmp_path / name).write_bytes(content(small_paper[1].read_bytes()))
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        open_backend(tmp_path / name, backend_name)


def test_a_model_cut_anywhere_is_refused(small_paper, tmp_path):
    whole = small_paper[1].read_bytes()
    for size in [*np.random.default_rng(0).integers(len(whole), size=30), *range(len(whole) - 20, len(whole))]:
        (tmp_path / "cut.onnx").write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"cut\.onnx"):
            read_description(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "absent.onnx"}, "no such file"),
        ({"backend": "keras"}, "unknown backend"),
        ({"device": "gpu"}, "devices are named"),
        ({"backend": "openvino", "device": "cuda"}, "CPU only"),
        ({"backend": "tensorrt"}, "hsg-build"),
        ({"model": BUNDLED, "backend": "pytorch"}, r"needs a \.pt file"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        open_backend(**options)


@without_a_gpu
@pytest.mark.parametrize("name", [None, "onnxruntime", "pytorch"])
def test_a_gpu_is_never_quietly_replaced_by_the_cpu(name):
    with pytest.raises(InputError, match=r"no GPU.*hsg-run MOVING FIXED"):
        open_backend(backend=name, device="cuda:0")
