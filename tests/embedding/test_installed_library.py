"""The install prefix, as a C or C++ project meets it."""

import re
import shlex
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from embedding_helpers import STRICT, bare

from benchmarks.embedded import ROOT, build_against, run, timing_program

WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror")


def library(prefix):
    [path] = prefix.glob("lib*/libhsganet.so")
    return path


def pkg_config(prefix):
    search = f"PKG_CONFIG_PATH={library(prefix).parent / 'pkgconfig'}"
    return shlex.split(run("env", search, "pkg-config", "--cflags", "--libs", "hsganet"))


def test_the_example_recovers_its_deformation_from_anywhere_and_opens_no_socket(prefix, tmp_path):
    program = build_against(prefix, "examples/cpp", STRICT) / "register_phantom"
    strace = shutil.which("strace"), "-f", "--seccomp-bpf", "-qq", "-e", "trace=%network", "-e", "signal=none"
    done = bare(*strace, program, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.splitlines()[1:] == ["recovered"] and not any(tmp_path.iterdir())


def test_a_c99_program_builds_with_pkg_config_from_a_prefix_that_has_moved(prefix, tmp_path):
    moved = Path(shutil.copytree(prefix, tmp_path / "moved prefix", symlinks=True))
    run("cc", "-std=c99", *WARNINGS, Path(__file__).with_name("plain.c"), *pkg_config(moved), "-o", tmp_path / "plain")
    *words, model = bare(tmp_path / "plain").stdout.strip().split(maxsplit=3)
    assert words == [version("hsganet"), "openvino", "pyramid"]
    assert Path(model).resolve() == moved / "share" / "hsganet" / "pyramid.onnx"
    assert str(prefix) not in run("ldd", tmp_path / "plain")


@pytest.mark.parametrize("header", ["hsganet.h", "hsganet.hpp"])
def test_each_header_stands_alone_as_cpp17(prefix, header, tmp_path):
    (tmp_path / "use.cpp").write_text(f"#include <hsganet/{header}>\n")
    done = run("c++", "-std=c++17", *WARNINGS, "-fsyntax-only", "-I", prefix / "include", tmp_path / "use.cpp")
    assert done == ""


def test_it_needs_neither_python_nor_cuda(prefix):
    needed = run("ldd", library(prefix), *library(prefix).parent.glob("hsganet/*")).replace(str(prefix), "")
    assert "libopenvino.so" in needed and "not found" not in needed
    assert not re.search("python|site-packages|cuda|nvinfer", needed, re.IGNORECASE)


def test_it_exports_the_headers_functions_under_the_abis_version_and_nothing_else(prefix):
    header = (prefix / "include" / "hsganet" / "hsganet.h").read_text()
    [abi] = re.findall(r"#define HSG_ABI_VERSION (\d+)", header)
    declared = {f"{name}@@HSGANET_{abi}" for name in re.findall(r"^HSG_API [^(]*\b(\w+)\(", header, re.MULTILINE)}
    exported = set(run("nm", "-D", "--defined-only", "--format=just-symbols", library(prefix)).split())
    assert exported - {f"HSGANET_{abi}"} == declared
    assert f"soname: [libhsganet.so.{abi}]" in run("readelf", "-d", library(prefix))


def test_it_has_no_way_to_print_or_to_exit(prefix):
    used = {name.split("@")[0] for name in run("nm", "-D", "-u", "--format=just-symbols", library(prefix)).split()}
    forbidden = {"exit", "_exit", "abort", "__assert_fail", "printf", "fprintf", "puts", "fputs", "fwrite", "perror"}
    assert "fread" in used and not used & {*forbidden, "stdout", "stderr", "_ZSt4cout", "_ZSt4cerr", "_ZSt4clog"}


def test_asking_for_a_backend_that_was_left_out_fails_at_configure_time(prefix, tmp_path):
    with pytest.raises(RuntimeError, match="HSG_WITH_TENSORRT=OFF"):
        run("cmake", "-S", ROOT / "examples" / "tensorrt", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_the_manuals_code_compiles(prefix, tmp_path):
    blocks = re.findall(r"```(c|cpp)\n(.*?)```", (ROOT / "docs" / "cpp.md").read_text(), re.DOTALL)
    assert {suffix for suffix, _ in blocks} == {"c", "cpp"}
    for suffix, code in blocks:
        (source := tmp_path / f"manual.{suffix}").write_text(code)
        standard = "-std=c99" if suffix == "c" else "-std=c++17"
        run("cc", standard, *WARNINGS, "-fsyntax-only", "-I", prefix / "include", source)


@pytest.mark.slow
def test_the_timing_program_registers(small_model):
    from benchmarks.embedded import time_cpp
    from hsganet.kernels import Volume
    from hsganet.runtime.example import example_images

    images = example_images((64, 80, 96))
    volumes = [Volume(*images[name]) for name in ("moving", "fixed", "moving_labels")]
    assert [lap.passed for lap in time_cpp(timing_program(), *volumes, 2, 1, small_model)] == [True, True]
