"""The result of one registration, and the files that it is saved as."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import nibabel as nib
import numpy as np

from hsganet import kernels
from hsganet.runtime.checksums import compute_file_checksums
from hsganet.runtime.files import StrPath, sync
from hsganet.runtime.folder import FIELD, QC_PAGE, REPORT, ResultFolder
from hsganet.runtime.formats import fields, itk, nifti
from hsganet.runtime.images import Image, ImageLike, image_files, load_labels
from hsganet.runtime.parallel import gather
from hsganet.runtime.report import Report, Stopwatch, check_inverse, write_report
from hsganet.runtime.subject import Subject
from hsganet.runtime.transform import Transform

_Writer = Callable[[Path], object]


@dataclass(frozen=True)
class Extras:
    """The files that are written only when asked for."""

    inverse: bool = False
    jacobian: bool = False
    qc: bool = False
    formats: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.formats:
            fields.check_format(name)


def _list_image_paths(images: Iterable[Image | None]) -> list[Path]:
    return [path for image in images if image and image.path for path in image_files(image.path)]


class Registration(Transform):
    """A transform, with the images that it was found from and the verdict on it."""

    def __init__(
        self,
        moving: Subject,
        fixed: Subject,
        init: StrPath | None,
        affine: np.ndarray,
        finished: kernels.Finished,
        report: Report,
        threads: int,
        device: kernels.Device,
    ) -> None:
        super().__init__(finished.field, moving.image.grid, fixed.image.grid, threads)
        self._device = device
        self.moving_subject, self.fixed_subject, self.affine, self.report = moving, fixed, affine, report
        self.passed, self.quality = finished.passed, finished.quality
        self.causes: list[str] = report["causes"]
        self.timings: dict[str, float] = report["timings"]
        images = [image for side in (moving, fixed) for image in (side.image, side.mask, side.lesion_mask)]
        self._input_paths = [*_list_image_paths(images), *([init] if init else [])]

    @cached_property
    def warped(self) -> nib.Nifti1Image:
        """The moving image on the fixed image's grid. It is 0 outside the moving image and on its NaN voxels."""
        image = self.moving_subject.image
        return self._on_fixed_grid(self.resample(image.data, image.grid, nearest=False, keep_nan=False))

    def save(
        self,
        folder: StrPath,
        *,
        labels: ImageLike | None = None,
        inverse: bool = False,
        jacobian: bool = False,
        qc: bool = False,
        formats: str | Iterable[str] = (),
        force: bool = False,
    ) -> None:
        """Write the folder that hsg-run writes. `force` replaces an earlier result."""
        extras = Extras(inverse, jacobian, qc, (formats,) if isinstance(formats, str) else tuple(formats))
        label_image = None if labels is None else load_labels(labels, self.moving_subject.image)
        inputs = [*self._input_paths, *_list_image_paths([label_image])]
        with ResultFolder.claim(folder) as claimed, claimed.staged(force=force, inputs=inputs) as staging:
            self.write(staging, extras, label_image)

    def write(self, folder: Path, extras: Extras, labels: Image | None = None) -> Report:
        """Fill an empty folder, and return the report as written."""
        clock = Stopwatch()
        with clock("resample"):
            writers, report = self._compute_outputs(extras, labels)

        def write_file(name: str) -> None:
            writers[name](folder / name)
            sync(folder / name)  # Here, the wait for the disk overlaps the other files' work.

        with clock("write"):
            gather([partial(write_file, name) for name in writers], self.threads)
        report = {**report, "timings": {**self.timings, **clock.seconds}, "files": sorted(writers)}
        if "request" in report:  # A cohort verifies the files when it resumes.
            report["crc32"] = compute_file_checksums(folder, report["files"])
        write_report(folder / REPORT, report)
        return report

    def _compute_outputs(self, extras: Extras, labels: Image | None) -> tuple[dict[str, _Writer], Report]:
        """Compute each file's contents on all threads, and return the writers by file name and the report."""
        writers: dict[str, _Writer] = {}
        report = self.report
        transforms = {FIELD: self, f"inverse_{FIELD}": self.inverse()} if extras.inverse else {FIELD: self}
        for name, transform in transforms.items():
            for format in ("itk", *extras.formats):
                writers[name if format == "itk" else name.replace(".nii", f"_{format}.nii")] = partial(
                    fields.write_field,
                    field=transform.field,
                    moving=transform.moving,
                    fixed=transform.fixed,
                    format=format,
                )

        images = {"warped.nii.gz": self.warped}
        if labels:
            images["warped_labels.nii.gz"] = self.warp_labels(labels)
        if extras.jacobian:
            images["jacobian.nii.gz"] = self.jacobian()
        if extras.inverse:
            inverse = transforms[f"inverse_{FIELD}"]
            check = check_inverse(self.field, inverse.field, self.threads, self._device)
            images["inverse_unconverged.nii.gz"] = inverse._on_fixed_grid(check.unconverged)
            report = check.add_to(report)
        share = max(1, self.threads // (len(writers) + len(images)))
        writers |= {name: partial(nifti.write_image, image=image, threads=share) for name, image in images.items()}

        writers["affine_only.mat"] = partial(itk.write_affine, affine=self.affine, moving=self.moving, fixed=self.fixed)
        if extras.qc:
            from hsganet.runtime.qc.page import qc_page

            page = qc_page(self)
            writers[QC_PAGE] = lambda path: path.write_bytes(page)
        return writers, report
