"""One registration from files to a result folder, as hsg-run does it for a pair or for a row of a cohort."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hsganet.runtime.backends import identify_model_file
from hsganet.runtime.checksums import compute_input_digest, list_corrupt_files
from hsganet.runtime.errors import InputError
from hsganet.runtime.folder import ResultFolder, read_report
from hsganet.runtime.images import load_labels, open_3d
from hsganet.runtime.registrar import Registrar
from hsganet.runtime.registration import Extras
from hsganet.runtime.report import Report, versions
from hsganet.runtime.subject import Subject

INPUTS = ("moving", "fixed", "labels", "moving_mask", "fixed_mask", "lesion_mask", "init")


@dataclass(frozen=True)
class Job:
    moving: Path
    fixed: Path
    output: Path
    labels: Path | None = None
    moving_mask: Path | None = None
    fixed_mask: Path | None = None
    lesion_mask: Path | None = None
    init: Path | None = None
    assume_orientation: str | None = None
    allow_reorientation: bool = False
    affine_only: bool = False
    no_affine: bool = False
    refine: bool = False
    extras: Extras = Extras()  # noqa: RUF009 - it is frozen
    force: bool = False

    @property
    def inputs(self) -> dict[str, Path]:
        return {role: path for role in INPUTS if (path := getattr(self, role))}


def run_job(
    registrar: Registrar,
    job: Job,
    *,
    resume: bool = False,
    open_subject: Callable[..., Subject] = Subject,
) -> Report:
    """Check the headers and the output folder before any work. With `resume`, keep a result of the same request."""
    moving, fixed = (
        open_subject(image, mask, lesion_mask=lesion_mask, assume_orientation=job.assume_orientation)
        for image, mask, lesion_mask in (
            (job.moving, job.moving_mask, job.lesion_mask),
            (job.fixed, job.fixed_mask, None),
        )
    )
    labels = open_3d(job.labels, "the labels", like=moving.file) if job.labels else None
    request = _request(job, registrar) if resume else None
    try:
        with ResultFolder.claim(job.output, wait=resume) as folder:
            if resume and (earlier := read_report(folder.path)):
                corrupt_files = list_corrupt_files(folder.path, earlier)
                if not corrupt_files and earlier.get("request") == request:
                    return earlier
                if not job.force:
                    state = "is from other inputs, options or software"
                    if corrupt_files:
                        state = f"has missing or modified files ({', '.join(corrupt_files)})"
                    raise InputError(f"{job.output}: holds a result that {state}; use --force to replace it")
            with folder.staged(force=job.force, inputs=job.inputs.values()) as staging:
                registrar.preload()
                label_image = load_labels(labels) if labels else None
                result = registrar.register(
                    moving,
                    fixed,
                    init=job.init,
                    allow_reorientation=job.allow_reorientation,
                    affine_only=job.affine_only,
                    no_affine=job.no_affine,
                    refine=job.refine,
                )
                if resume:
                    result.report["request"] = request
                return result.write(staging, job.extras, label_image)
    except MemoryError as error:
        raise InputError(f"{job.moving} and {job.fixed}: too large to register in the memory available") from error


def _request(job: Job, registrar: Registrar) -> dict[str, Any]:
    """All that decides a result. Files count by their contents, so a study can be moved or copied and then resumed."""
    files = {**job.inputs, "model": identify_model_file(registrar.backend)}
    return {
        "sha256": {role: compute_input_digest(path) for role, path in files.items()},
        "affine_only": job.affine_only,
        "no_affine": job.no_affine,
        "refine": job.refine,
        "assume_orientation": job.assume_orientation and job.assume_orientation.upper(),
        "allow_reorientation": job.allow_reorientation,
        **asdict(job.extras),
        "formats": sorted(set(job.extras.formats)),
        "hsganet": versions()["hsganet"],
    }
