import pytest
from backend_cases import SMALL, moving_paper_checkpoint

from hsganet.export.model import export
from hsganet.runtime.backends import BUNDLED


@pytest.fixture(scope="session")
def small_paper(tmp_path_factory):
    """An untrained `paper` checkpoint that moves several voxels, and its export."""
    source = moving_paper_checkpoint(tmp_path_factory.mktemp("paper"), SMALL)
    export(source, source.with_suffix(".onnx"))
    return source, source.with_suffix(".onnx")


@pytest.fixture(scope="session", params=["pyramid", "paper"])
def preset(request):
    """A checkpoint of each preset, and its export for a small grid."""
    if request.param == "paper":
        return request.getfixturevalue("small_paper")
    return BUNDLED.with_suffix(".pt"), request.getfixturevalue("small_model")
