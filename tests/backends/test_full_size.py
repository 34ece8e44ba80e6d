"""Both presets on their real grids, where coordinates and statistics have the least precision to spare."""

import pytest
from backend_cases import RealPair, moving_paper_checkpoint, run_with_real_rounding

from hsganet.export.model import export
from hsganet.runtime.backends import BUNDLED, open_backend
from hsganet.runtime.engine.build import build_plan
from hsganet.runtime.engine.graph import tensorrt_graph
from hsganet.runtime.onnx_file import OnnxFile

pytestmark = pytest.mark.slow
FULL = (160, 192, 224)


@pytest.fixture(scope="module", params=["pyramid", "paper"])
def full(request, data, tmp_path_factory):
    source, model = BUNDLED.with_suffix(".pt"), BUNDLED
    if request.param == "paper":
        source = moving_paper_checkpoint(tmp_path_factory.mktemp("full"), FULL)
        export(source, model := source.with_suffix(".onnx"))
    return model, RealPair(data, source, OnnxFile.read(model).description.shape)


@pytest.mark.parametrize("name", ["openvino", "onnxruntime"])
def test_parity_at_full_size(full, name):
    model, pair = full
    pair.assert_parity(open_backend(model, name).predict(*pair.inputs))


def test_fp16_parity_at_full_size(full):
    model, pair = full
    pair.assert_parity(run_with_real_rounding(tensorrt_graph(OnnxFile.read(model), plugins=False), *pair.inputs))


def test_tensorrt_rtx_builds_at_full_size(full, tmp_path):
    plan, _ = build_plan(full[0], tmp_path / "engine.plan", rtx=True, sm=120)
    assert plan.path.stat().st_size > 500_000
