"""Builds the CPU kernels, and installs the four top-level folders under `hsganet`.

Their bare names belong to other packages.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FOLDERS = ("training", "export", "runtime", "kernels")

# Without fused multiply-adds, every instruction set rounds alike. The two -fno flags let selects become vectors.
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]


class BuildLibrary(build_ext):
    """The kernels are a plain shared library, loaded with ctypes and tied to no version of Python."""

    def build_extension(self, ext: Extension) -> None:
        """Compile the sources concurrently; setuptools compiles those of one extension in sequence."""
        compile_sources = self.compiler.compile

        def compile_concurrently(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                return list(pool.map(lambda source: compile_sources([source], **options)[0], sources))

        self.compiler.compile = compile_concurrently
        super().build_extension(ext)

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    package_dir={f"hsganet.{folder}": folder for folder in FOLDERS},
    packages=[f"hsganet.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])],
    package_data={
        "hsganet.export.gpu_check": ["*.cpp"],
        "hsganet.kernels": ["api.h", "core/*", "ops/*", "cuda/*.h", "cuda/*.c*", "plugins/*"],  # for its CUDA build
        "hsganet.runtime": ["models/pyramid.*"],
        "hsganet.training": ["structure_sets/*.csv"],
    },
    ext_modules=[
        Extension(
            "hsganet.kernels.libhsg_cpu",
            sources=sorted(glob("kernels/cpu/*.cpp") + glob("kernels/model/*.cpp")),
            depends=sorted(glob("kernels/**/*.h", recursive=True) + glob("kernels/core/*.inc")),
            language="c++",
            extra_compile_args=[*FLAGS, "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": AnyPythonWheel},
)
