"""From a checkpoint to one self-describing ONNX file that has passed its own probe."""

import hashlib
import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from hsganet.export.graph import trace
from hsganet.runtime.backends import open_backend
from hsganet.runtime.description import Description, check_shape
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.runtime.phantom import Shape
from hsganet.runtime.probe import Parity, ParityError, Probe
from hsganet.training import checkpoint
from hsganet.training.backend import reference


def add_weights_checksum(model: onnx.ModelProto) -> None:
    """Store the Adler-32 of the initializers' raw data in the metadata. Every load of the model verifies it."""
    checksum = zlib.adler32(b"".join(tensor.raw_data for tensor in model.graph.initializer))
    model.metadata_props.add(key="hsg_weights_adler32", value=str(checksum))


def export(source: Path, destination: Path, shape: Shape | None = None) -> tuple[Description, Parity]:
    """Write the checkpoint `source` as ONNX, for its own grid or one of `shape`. Nothing is written if it is off."""
    if destination.suffix.lower() != ".onnx":
        raise InputError(f"{destination}: the name must end in .onnx, which is how hsg-run knows what it is")
    loaded = checkpoint.load(source)
    shape = shape or loaded.shape
    check_shape(shape)
    with atomic_path(destination) as temporary:
        probe = Probe.record(reference(loaded.network), shape)
        if not np.isfinite(probe.answer).all():
            raise InputError(f"{source}: the network's output is not finite, so its training diverged")
        provenance = loaded.provenance | {
            "checkpoint_sha256": hashlib.sha256(source.read_bytes()).hexdigest(),
            "exported_with": {name: version(name) for name in ("hsganet", "torch", "onnx")},
        }
        description = Description(shape, loaded.preset, provenance, probe, loaded.network.fitted)
        model = trace(loaded.network, shape)
        onnx.helper.set_model_props(model, description.to_metadata())
        add_weights_checksum(model)
        onnx.checker.check_model(model)
        temporary.write_bytes(model.SerializeToString())
        parity = open_backend(temporary, verify=False).self_test()
        if not parity.passed:
            raise ParityError(f"{source}: its export fails the parity check, so nothing was written: {parity}")
    return description, parity
