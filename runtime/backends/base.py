"""The contract that every backend keeps."""

import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hsganet.kernels import Prepared
from hsganet.runtime import cache
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError
from hsganet.runtime.probe import Parity, ParityError

if TYPE_CHECKING:
    from hsganet.kernels.cuda.gpu import GpuArray


class Backend(ABC):
    """A loaded model. It runs on `device` ("cpu" or "cuda:N") or not at all, and threads may share it."""

    name: ClassVar[str]
    description: Description
    #: Identifies the model, libraries and hardware that determine the output. None if the backend verifies itself.
    fingerprint: str | None = None

    def __init__(self, path: Path, device: str, threads: int) -> None:
        self.path, self.device, self.threads = path.absolute(), device, threads
        self._lock = threading.Lock()

    def predict(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Two float32 (X, Y, Z) images on the model's grid in, a new float32 (3, x, y, z) displacement out."""
        for name, image in (("moving", moving), ("fixed", fixed)):
            if image.shape != self.description.shape or image.dtype != np.float32:
                raise ValueError(f"{name} must be float32 {self.description.shape}, not {image.dtype} {image.shape}")
        with self._lock:
            return self._run(np.ascontiguousarray(moving)[None, None], np.ascontiguousarray(fixed)[None, None])[0]

    def predict_prepared(self, prepared: Prepared) -> Any:
        """The displacement for `kernels.finish`. It stays on the GPU if the inputs are there and the backend can."""
        if prepared.fixed_scan.device.name == self.device != "cpu" and prepared.fixed.shape == self.description.shape:
            with self._lock:
                if (displacement := self._run_in_place(prepared.moving, prepared.fixed)) is not None:
                    return displacement
        return self.predict(np.asarray(prepared.moving), np.asarray(prepared.fixed))

    def _run_in_place(self, moving: "GpuArray", fixed: "GpuArray") -> "GpuArray | None":
        """The network on (X, Y, Z) arrays on its own GPU, finished on return. None if it takes only host arrays."""
        return None

    def self_test(self) -> Parity:
        """Run the model's probe."""
        if self.description.probe is None:
            raise InputError(f"{self.path}: holds no probe")
        return self.description.probe.check(self.predict, self.description.shape)

    def verify_once(self) -> None:
        """Raise ParityError unless the output matches the model's reference output. A pass is cached."""
        if self.fingerprint is None or cache.is_verified(self.fingerprint):
            return
        if not (parity := self.self_test()).passed:
            raise ParityError(
                f"{self.path}: fails its probe with {self.name} on {self.device}: {parity}; "
                "the file is corrupt or the backend is faulty, and `hsg-doctor` compares the backends"
            )
        cache.mark_verified(self.fingerprint)

    @abstractmethod
    def _run(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """The network on C-ordered (1, 1, X, Y, Z) arrays. The result shares no memory with the backend."""
