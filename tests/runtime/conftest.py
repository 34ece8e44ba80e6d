from types import SimpleNamespace

import pytest
from runtime_helpers import hsg_run, save

from hsganet.runtime import Registrar
from hsganet.runtime.example import example_images


@pytest.fixture(scope="session")
def example():
    """The example pair at 3 mm, as (array, affine)."""
    return SimpleNamespace(**example_images((53, 64, 75)))


@pytest.fixture(scope="session")
def scans(example, tmp_path_factory):
    """The same pair as files."""
    folder = tmp_path_factory.mktemp("scans")
    return SimpleNamespace(**{name: save(folder / f"{name}.nii.gz", *image) for name, image in vars(example).items()})


@pytest.fixture(scope="session")
def registrar(small_model):
    return Registrar(small_model)


@pytest.fixture(scope="session")
def registered(registrar, example):
    return registrar.register(example.moving, example.fixed)


@pytest.fixture(scope="session")
def result_folder(small_model, scans, tmp_path_factory):
    """A run of hsg-run with every output. Tests must leave it as it is."""
    folder = tmp_path_factory.mktemp("run") / "result"
    formats = [word for name in ("fsl", "freesurfer", "learn2reg") for word in ("--format", name)]
    extras = ["--labels", scans.moving_labels, "--inverse", "--jacobian", "--qc", *formats]
    run = hsg_run(small_model, scans.moving, scans.fixed, "-o", folder, *extras)
    assert run.exit_code == 0, run.output
    return folder
