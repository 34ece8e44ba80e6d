"""OpenVINO and ONNX Runtime both send telemetry by default. Through us they open no socket and leave no file."""

import sys

import nibabel as nib
import pytest
from install_checks import run_watched

from hsganet.runtime.example import example_images

HSG_RUN = [sys.executable, "-c", "from hsganet.runtime.cli.run import main; main()"]


def test_the_watch_sees_a_socket_and_a_file(tmp_path):
    script = "import os, socket; open(os.environ['HOME'] + '/id', 'w'); socket.socket()"
    process, sockets, left = run_watched([sys.executable, "-c", script], tmp_path)
    assert "PermissionError" in process.stderr and len(sockets) == 1 and [path.name for path in left] == ["id"]


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_a_registration_opens_no_socket_and_leaves_no_telemetry(small_model, tmp_path, backend):
    images = example_images((53, 64, 75))
    for name in ("moving", "fixed"):
        nib.save(nib.Nifti1Image(*images[name]), tmp_path / f"{name}.nii")
    command = [*HSG_RUN, small_model, "moving.nii", "fixed.nii", "--backend", backend]
    process, sockets, left = run_watched(command, tmp_path)
    assert process.returncode == 0, process.stderr
    assert (sockets, left) == ([], [])


def test_openvinos_converter_loads_only_for_a_program_that_asks(tmp_path):
    script = """if True:
        import sys, hsganet.runtime.backends.openvino
        assert not {"openvino_telemetry", "torch", "onnx"} & set(sys.modules)
        from openvino import convert_model"""
    process, sockets, _ = run_watched([sys.executable, "-c", script], tmp_path)
    assert (process.returncode, sockets) == (0, []), process.stderr
