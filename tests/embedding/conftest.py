import sys
from pathlib import Path

import pytest
from embedding_helpers import STRICT

from benchmarks import embedded


@pytest.fixture(scope="session")
def prefix():
    """The library as a user installs it, with no option but where OpenVINO is."""
    return embedded.install()


@pytest.fixture(scope="session")
def programs(prefix):
    return embedded.build_against(prefix, "tests/embedding", STRICT)


@pytest.fixture(scope="session")
def real_pair(data):
    """The files of two validation scans."""
    from hsganet.training.evaluation.pairs import choose_pairs
    from hsganet.training.subjects import read_subjects

    pair = choose_pairs(read_subjects(data / "miccai2012" / "subjects.csv"), "validation")[0]
    return pair.moving.image, pair.fixed.image


@pytest.fixture(scope="session")
def hsg_run_result(real_pair, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hsg-run") / "result"
    embedded.run(Path(sys.executable).with_name("hsg-run"), *real_pair, "-o", folder)
    return folder
