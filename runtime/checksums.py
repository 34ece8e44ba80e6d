"""Checksums of a result's inputs and output files, with which a cohort resumes."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from isal import isal_zlib

from hsganet.runtime.errors import InputError
from hsganet.runtime.images import image_files


def compute_input_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, or of all the files of an image that has several."""
    digest = hashlib.sha256()
    for file_path in image_files(path):
        try:
            with file_path.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
        except OSError as error:
            raise InputError(f"{file_path}: can't be read: {error.strerror}") from error
    return digest.hexdigest()


def compute_file_checksums(directory: Path, names: list[str]) -> dict[str, str]:
    """Return the CRC-32 of each named file in `directory`, in hexadecimal. Unreadable files are omitted."""
    checksums = {}
    for name in names:
        with suppress(OSError), (directory / name).open("rb") as stream:
            checksum = 0
            while block := stream.read(1 << 20):
                checksum = isal_zlib.crc32(block, checksum)
            checksums[name] = f"{checksum:08x}"
    return checksums


def list_corrupt_files(directory: Path, report: dict[str, Any]) -> list[str]:
    """Return the files of the result in `directory` that are missing, or differ from `report["crc32"]`."""
    actual = compute_file_checksums(directory, report["files"])
    expected = report.get("crc32", actual)  # absent before 0.5.0, and outside a cohort
    return [name for name in report["files"] if name not in actual or actual[name] != expected.get(name)]
