"""Bad input, threads and leaks: robustness.cpp holds the cases."""

from pathlib import Path

import pytest
from embedding_helpers import bad_models, bare

from benchmarks import embedded

SANITIZERS = (
    "-DCMAKE_BUILD_TYPE=None",
    "-DCMAKE_CXX_FLAGS=-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all",
)
SANITIZER_ENVIRONMENT = {
    "ASAN_OPTIONS": "detect_leaks=1",
    "LSAN_OPTIONS": f"print_suppressions=0:suppressions='{Path(__file__).with_name('leak_suppressions.txt')}'",
}


@pytest.fixture(scope="module")
def sanitized():
    return embedded.build_against(embedded.install("sanitized", *SANITIZERS), "tests/embedding", *SANITIZERS)


@pytest.fixture(params=["programs", pytest.param("sanitized", marks=pytest.mark.slow)])
def either(request):
    return request.getfixturevalue(request.param)


def assert_silent_success(programs, *arguments):
    done = bare(programs / "robustness", *arguments, env=SANITIZER_ENVIRONMENT)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr


def test_bad_arguments_and_models_return_errors(either, small_model, tmp_path):
    assert_silent_success(either, "refusals", small_model, *bad_models(small_model, tmp_path))


def test_two_threads_get_the_single_threaded_answer(either, small_model):
    assert_silent_success(either, "threads", small_model)


@pytest.mark.slow
def test_two_hundred_registrations_leak_nothing(sanitized, small_model):
    assert_silent_success(sanitized, "repeats", small_model, 200)
