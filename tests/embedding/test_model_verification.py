"""The C library verifies a model at its first load, and records the pass."""

import sys

import onnx
from embedding_helpers import bare

OPEN_MODEL = """
import ctypes, os, sys
library = ctypes.CDLL(sys.argv[1])
library.hsg_last_error.restype = ctypes.c_char_p
if library.hsg_open(os.fsencode(sys.argv[2]), 1, 0, ctypes.byref(ctypes.c_void_p())):
    sys.exit(library.hsg_last_error().decode())
"""


def test_a_pass_is_cached_and_a_corrupt_model_is_refused(prefix, small_model, tmp_path):
    [library], path = prefix.glob("lib*/libhsganet.so"), tmp_path / "model.onnx"

    def open_model(content):
        path.write_bytes(content)
        process = bare(sys.executable, "-I", "-c", OPEN_MODEL, library, path, env={"HOME": str(tmp_path)})
        markers = {marker: marker.stat().st_mtime_ns for marker in tmp_path.glob(".cache/hsganet/verified/*")}
        return process.stderr, markers

    content = small_model.read_bytes()
    stderr, markers = open_model(content)
    assert (stderr, len(markers)) == ("", 1)
    assert open_model(content) == ("", markers)  # A second probe would write the marker again.

    for tensor in onnx.load(small_model).graph.initializer:
        if len(tensor.raw_data) > 10_000:
            content = content.replace(tensor.raw_data, bytes(len(tensor.raw_data)))
    assert "is corrupt" in open_model(content)[0]
    stderr, markers_after = open_model(content.replace(b"hsg_weights_adler32", b"hsg_weights_ignored"))
    assert "fails its probe" in stderr and markers_after == markers
