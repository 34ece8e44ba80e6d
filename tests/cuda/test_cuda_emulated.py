"""The .cu sources themselves, run on the CPU under AddressSanitizer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def results(emulated, tmp_path_factory):
    """One process runs them all, since importing torch under the sanitizer is slow."""
    folder = tmp_path_factory.mktemp("results")
    script = Path(__file__).with_name("emulated_checks.py")
    done = subprocess.run([sys.executable, script, folder], env=emulated, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:6000]
    return json.loads((folder / "results.json").read_text())


def assert_passed(results, section, count):
    found = [result for result in results if result["section"] == section]
    assert len(found) == count
    assert not [f"{result['name']}: {result['detail']}" for result in found if result["status"] != "passed"]


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_the_operators_match_the_literal_algorithm_and_grid_sample(results, order):
    assert_passed(results, f"operators {order}", 18)


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_the_inference_layers_match_pytorch_in_fp64(results, order):
    assert_passed(results, f"layers {order}", 5)


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_registration_matches_the_cpus(results, order):
    assert_passed(results, f"registration {order}", 3)


def test_the_python_side_of_a_gpu(results):
    assert_passed(results, "python", 4)


@pytest.mark.slow
def test_the_pyramid_meets_parity_on_the_fused_layers(emulated):
    script = Path(__file__).with_name("emulated_checks.py")
    done = subprocess.run([sys.executable, script, "--network"], env=emulated, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:6000]


def test_each_plugin_enqueues_through_the_real_registry(tensorrt_root, results):
    assert_passed(results, "plugins", 4)


FAULTY = """
#include <cstring>
__global__ void shift(int* values, bool barrier) {
    __shared__ int staged[8];
    staged[threadIdx.x] = values[threadIdx.x];
    if (barrier) __syncthreads();
    if (threadIdx.x) values[threadIdx.x] = staged[threadIdx.x - 1];
}
int main(int, char** arguments) {
    int* values = new int[std::strcmp(arguments[1], "overrun") ? 8 : 7]{1, 2, 3, 4, 5, 6, 7};
    HSG_LAUNCH(shift, 1, 8, 0, values, std::strcmp(arguments[1], "race"));
    return values[3] != 3;
}
"""


def test_the_emulator_catches_planted_faults(emulator_flags, emulator_object, tmp_path):
    (tmp_path / "faulty.cpp").write_text(FAULTY)
    subprocess.run([*emulator_flags, tmp_path / "faulty.cpp", emulator_object, "-o", tmp_path / "faulty"], check=True)

    def run(fault, order):
        environment = os.environ | {"HSG_THREAD_ORDER": order, "ASAN_OPTIONS": "detect_leaks=0"}
        return subprocess.run([tmp_path / "faulty", fault], env=environment, capture_output=True, text=True)

    assert [run("none", order).returncode for order in ("forward", "reverse")] == [0, 0]
    assert [run("race", order).returncode for order in ("forward", "reverse")] == [0, 1]
    assert "heap-buffer-overflow" in run("overrun", "forward").stderr
