import subprocess

import numpy as np

from benchmarks.embedded import run, write_raw

STRICT = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
#: The order of hsg_quality.
MEASURES = (
    *("similarity_before", "similarity_affine", "similarity_after", "similarity_deep"),
    *("overlap", "coverage", "volume_ratio", "anisotropy", "folded_fraction"),
)


def bare(*command, cwd="/", env=None):
    """Run with no environment variable at all."""
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=env or {})


def drive(programs, folder, model, volumes, *words, lps=()):
    """Register with driver.cpp, giving it the volumes named in `lps` in that space. Returns the verdict's words."""
    for name, volume in volumes.items():
        write_raw(folder / f"{name}.raw", volume, name in lps)
    return run(programs / "driver", folder, model or "", *words).split()


def output(folder, name, shape, dtype=np.float32, order="F"):
    return np.fromfile(folder / f"{name}.bin", dtype).reshape(shape, order=order)


def farthest(first, second):
    return np.linalg.norm(first - second, axis=-1).max()


def bad_models(model, folder):
    whole = model.read_bytes()
    contents = {f"cut{size}.onnx": whole[:size] for size in (0, 1, 100, len(whole) // 2, len(whole) - 1)}
    contents |= {
        "text.onnx": b"version https://git-lfs.github.com/spec/v1\n",
        "newer.onnx": whole.replace(b"hsg_format\x12\x012", b"hsg_format\x12\x013"),
        "other_grid.onnx": whole.replace(b"64 80 96", b"64 96 96"),
        "no_grid.onnx": whole.replace(b"64 80 96", b"64 -8 96"),
        "unknown_operator.onnx": whole.replace(b"\x22\x04Conv", b"\x22\x04Cxnv"),
        "checkpoint.pt": whole,
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    (folder / "folder.onnx").mkdir()
    return [folder / name for name in (*contents, "folder.onnx", "absent.onnx")]
