"""One side of a pair."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hsganet import kernels
from hsganet.runtime.errors import InputError
from hsganet.runtime.images import Image, ImageLike, load_labels, load_scan, open_3d


class Subject:
    """A scan and its masks. Their headers are checked at once; the rest is done on demand, and only once.

    Voxels are masked where `mask` is zero or `lesion_mask` is non-zero; both lie on the grid of `image`.
    `assume_orientation`, such as "LAS", gives the axes of an image whose header has no orientation.
    """

    image: Image
    mask: Image | None
    lesion_mask: Image | None

    def __init__(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        name: str = "the image",
        *,
        lesion_mask: ImageLike | None = None,
        assume_orientation: str | None = None,
    ) -> None:
        self.file = open_3d(image, name, assume_orientation=assume_orientation)
        self.mask_file, self.lesion_mask_file = (
            None if source is None else open_3d(source, f"the {role} of {name}", like=self.file)
            for source, role in ((mask, "mask"), (lesion_mask, "lesion mask"))
        )
        self._scan: kernels.Scan | None = None
        self._lock = threading.Lock()

    def read(self) -> None:
        with self._lock:
            if not hasattr(self, "image"):
                self.mask = load_labels(self.mask_file) if self.mask_file else None
                if self.mask and not self.mask.data.any():
                    raise InputError(f"{self.mask.name}: is blank; a mask is non-zero over the voxels to use")
                self.lesion_mask = load_labels(self.lesion_mask_file) if self.lesion_mask_file else None
                self.image = load_scan(self.file)

    def analysed(self, threads: int, device: kernels.Device | None = None) -> kernels.Scan:
        """The scan on `device`, or without one wherever it is already."""
        self.read()
        images = {"image": self.image, "mask": self.mask, "lesion_mask": self.lesion_mask}
        with self._lock, translate_kernel_errors(**{role: image.name for role, image in images.items() if image}):
            if self._scan is None or device not in (None, self._scan.device):
                volumes = {role: image.volume for role, image in images.items() if image}
                self._scan = kernels.analyse(**volumes, threads=threads, device=device or kernels.CPU)
            return self._scan


@contextmanager
def translate_kernel_errors(**names: str | None) -> Iterator[None]:
    """Reraise a KernelError as an InputError that names the file. `names` maps kernel arguments to file names."""
    try:
        yield
    except kernels.KernelError as error:
        name = names.get(error.subject) or error.subject or " and ".join(filter(None, names.values()))
        raise InputError(f"{name}: {error}") from error
