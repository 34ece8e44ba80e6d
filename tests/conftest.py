import fcntl
import os
from pathlib import Path

import pytest

# Both libraries send telemetry unless told otherwise before they load, and some tests import them directly.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

#: Each of these directories runs in one pytest-xdist worker, since its tests share compiled libraries.
SINGLE_WORKER_DIRECTORIES = ("cuda", "embedding")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Group the tests for `--dist loadgroup` by file, so that no module's fixture is set up twice."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            directory = item.path.parent.name
            item.add_marker(
                pytest.mark.xdist_group(directory if directory in SINGLE_WORKER_DIRECTORIES else item.path.stem)
            )


@pytest.fixture(scope="session")
def data():
    """The folder of real scans."""
    folder = os.environ.get("HSG_TEST_DATA")
    if not folder:
        pytest.skip("needs real scans: set HSG_TEST_DATA")
    assert Path(folder, "miccai2012", "subjects.csv").is_file(), f"HSG_TEST_DATA={folder} holds no miccai2012/"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ants_python():
    """Its absence skips a test only outside CI."""
    from benchmarks.ants_peer import ADVICE, PYTHON

    if not os.environ.get(PYTHON):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(ADVICE)
    return os.path.abspath(os.environ[PYTHON])


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The bundled checkpoint as an ONNX file for a 64x80x96 grid (about 2.5 mm), exported once per run."""
    from hsganet.export.model import export
    from hsganet.runtime.backends import BUNDLED

    root = tmp_path_factory.getbasetemp()
    directory = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "model"  # shared by xdist's workers
    directory.mkdir(exist_ok=True)
    with (directory / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (path := directory / "small.onnx").exists():
            export(BUNDLED.with_suffix(".pt"), path, (64, 80, 96))
    return path


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' compiled models out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
