"""One model, many registrations: read, align, predict, compose."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from hsganet import kernels
from hsganet.runtime.backends import Backend, choose_device, open_backend, read_description
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath
from hsganet.runtime.formats.itk import read_affine
from hsganet.runtime.images import ImageLike
from hsganet.runtime.parallel import gather
from hsganet.runtime.refinement import refine_finished
from hsganet.runtime.registration import Registration
from hsganet.runtime.report import Stopwatch, build_report
from hsganet.runtime.subject import Subject, translate_kernel_errors


class Registrar:
    """Loads a model once and registers any number of pairs. Threads may share it, and take turns to compute.

    `model` is an .onnx, .plan or .pt file, an open backend, or None for the bundled model. With `lazy`, it loads while
    the first pair is read and aligned.
    """

    def __init__(
        self,
        model: StrPath | Backend | None = None,
        *,
        backend: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        lazy: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        self.threads = threads or kernels.default_threads()
        self._model, self._options = model, (backend, device, self.threads)
        self._loading: Future[Backend] | None = None
        self._starting, self._computing = threading.Lock(), threading.Lock()
        if not lazy:
            self._load().result()

    @property
    def backend(self) -> Backend:
        return self._load().result()

    def preload(self) -> None:
        """Begin to load a lazy model in the background, if there is a thread to spare."""
        if self.threads > 1:
            self._load()

    def analyse(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        *,
        lesion_mask: ImageLike | None = None,
        assume_orientation: str | None = None,
    ) -> Subject:
        """Do one image's share of the work now. Pass the result to `register` for each pair that it is in."""
        subject = Subject(image, mask, lesion_mask=lesion_mask, assume_orientation=assume_orientation)
        subject.analysed(self.threads, self._kernel_device())
        return subject

    def register(
        self,
        moving: ImageLike | Subject,
        fixed: ImageLike | Subject,
        *,
        moving_mask: ImageLike | None = None,
        fixed_mask: ImageLike | None = None,
        lesion_mask: ImageLike | None = None,
        assume_orientation: str | None = None,
        allow_reorientation: bool = False,
        init: StrPath | ArrayLike | None = None,
        affine_only: bool = False,
        no_affine: bool = False,
        refine: bool = False,
    ) -> Registration:
        """Register `moving` to `fixed`. Bad input raises InputError; a bad result has `passed` False.

        An image is a path, a nibabel image or (array, affine). Voxels where `moving_mask` or `fixed_mask` is zero, or
        where `lesion_mask` (on the moving image) is non-zero, drive neither the registration nor the verdict.
        `assume_orientation`, such as "LAS", gives the axes of an image whose header has no orientation. An affine that
        turns more than 70 degrees fails, unless `allow_reorientation` is set.
        `init` is an ITK affine file, or a 4 x 4 matrix from fixed to moving points in RAS millimetres.
        `refine` spends a few more seconds on the CPU to fit this pair's finest detail.
        """
        stages = choose_stages(affine_only, no_affine, refine)
        clock = Stopwatch()
        with clock("read"):
            moving = _as_subject(moving, moving_mask, lesion_mask, assume_orientation, "the moving image")
            fixed = _as_subject(fixed, fixed_mask, None, assume_orientation, "the fixed image")
            init_name = os.fspath(init) if isinstance(init, str | os.PathLike) else None
            start: np.ndarray | None
            if init_name:
                start = read_affine(init_name, moving.file.grid, fixed.file.grid)
            else:
                start = None if init is None else np.asarray(init, np.float64)
            self.preload()
            gather([moving.read, fixed.read], self.threads)

        names = {"moving": moving.image.name, "fixed": fixed.image.name, "init": init_name}
        with self._computing, translate_kernel_errors(**names):
            device, model = self._kernel_device(), self._description()
            with clock("affine"):
                scans = moving.analysed(self.threads, device), fixed.analysed(self.threads, device)
                prepared = kernels.prepare(
                    *scans,
                    model.shape,
                    fitted=model.fitted,
                    init=start,
                    search=not no_affine,
                    allow_reorientation=allow_reorientation,
                    threads=self.threads,
                )
            with clock("wait_for_model"):
                backend = self.backend
            displacement = None
            with translate_kernel_errors(displacement=f"{backend.path}: its output"):
                with clock("network"):
                    if not affine_only:
                        predict = backend.predict_prepared
                        displacement = kernels.predict_displacement(prepared, predict, threads=self.threads)
                with clock("compose"):
                    finished = kernels.finish(prepared, displacement, threads=self.threads)
            if refine:
                with clock("refine"):
                    finished = refine_finished(prepared, displacement, finished, backend.predict, self.threads)

        report = build_report(moving.image, fixed.image, prepared.affine, finished, backend, stages, clock)
        return Registration(moving, fixed, init_name, prepared.affine, finished, report, self.threads, device)

    def _kernel_device(self) -> kernels.Device:
        """The model's GPU if the CUDA kernels are built, and otherwise the CPU."""
        model, (backend, device, _) = self._model, self._options
        # Once it is loaded, its file may be gone, or the current folder another.
        if isinstance(model, Backend) or (self._loading and self._loading.done()):
            return kernels.best_device(self.backend.device)
        if choose_device(model, backend, device) == "cpu":
            return kernels.CPU
        return kernels.best_device(self.backend.device)  # loading a GPU backend builds the CUDA kernels

    def _description(self) -> Description:
        """All that the affine needs of the model, and known long before it is compiled."""
        if isinstance(self._model, Backend) or (self._loading and self._loading.done()):
            return self.backend.description
        return read_description(self._model, self._options[0])

    def _load(self) -> Future[Backend]:
        with self._starting:
            if self._loading is None:
                pool = ThreadPoolExecutor(1)
                self._loading = pool.submit(_open, self._model, *self._options)
                pool.shutdown(wait=False)
            return self._loading


def choose_stages(affine_only: bool, no_affine: bool, refine: bool) -> list[str]:
    if affine_only and no_affine:
        raise InputError("--affine-only with --no-affine leaves nothing to do")
    if affine_only and refine:
        raise InputError("--refine improves on the network, which --affine-only leaves out")
    stages = {"affine": not no_affine, "network": not affine_only, "refine": refine}
    return [stage for stage, runs in stages.items() if runs]


def _open(model: StrPath | Backend | None, backend: str | None, device: str | None, threads: int) -> Backend:
    return model if isinstance(model, Backend) else open_backend(model, backend, device, threads)


def _as_subject(
    image: ImageLike | Subject,
    mask: ImageLike | None,
    lesion_mask: ImageLike | None,
    assume_orientation: str | None,
    name: str,
) -> Subject:
    if not isinstance(image, Subject):
        return Subject(image, mask, name, lesion_mask=lesion_mask, assume_orientation=assume_orientation)
    if mask is not None or lesion_mask is not None:
        raise InputError(f"{name} has been analysed already; give its mask to analyse()")
    return image
