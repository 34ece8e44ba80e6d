import copy
import subprocess
import sys

import pytest
import torch
from ptflops import get_model_complexity_info

from hsganet.training import paper
from hsganet.training.complexity import complexity
from hsganet.training.presets import build_network

FULL = (160, 192, 224)


def test_paper_has_the_published_size_by_an_outside_counter():
    def inputs(shape):
        return dict.fromkeys(("moving", "fixed"), torch.empty(1, 1, *shape, device="meta"))

    network = build_network("paper").to("meta")
    options = {"as_strings": False, "print_per_layer_stat": False, "backend": "aten"}
    macs, parameters = get_model_complexity_info(network, FULL, input_constructor=inputs, **options)
    assert parameters == pytest.approx(0.382e6, rel=0.02)
    assert macs == pytest.approx(306.9e9, rel=0.05)
    assert complexity("paper", {}, FULL) == pytest.approx((parameters, macs), rel=0.01)


def test_recomputing_activations_changes_no_gradient_and_no_running_statistic(monkeypatch):
    torch.manual_seed(0)
    start, images = build_network("paper"), torch.rand(2, 1, 1, 32, 32, 32)
    results = []
    for voxels in (1, 2**30):
        monkeypatch.setattr(paper, "_RECOMPUTE_FROM", voxels)
        network = copy.deepcopy(start)
        for _ in range(2):
            gradients = torch.autograd.grad(1e4 * network(*images).abs().mean(), list(network.parameters()))
        results.append((gradients, [buffer for buffer in network.buffers() if buffer.is_floating_point()]))
    torch.testing.assert_close(*results)


@pytest.mark.slow
def test_a_full_size_paper_step_fits_in_5_gb_with_mixed_precision():
    program = """if True:
        import re, torch
        from hsganet.training.anatomy import Anatomy
        from hsganet.training.dataset import Dataset
        from hsganet.training.presets import PRESETS, build_network
        from hsganet.training.step import Stepper
        from hsganet.training.tasks import ScanPairTask, Setup

        scans = [Anatomy(torch.rand(1, 1, 160, 192, 224), 1.0, None, None) for _ in range(2)]
        network, recipe, cpu = build_network("paper"), PRESETS["paper"].recipe, torch.device("cpu")
        setup = Setup(network, None, recipe, (160, 192, 224), cpu, mixed_precision=True)
        Stepper(setup, ScanPairTask(setup, Dataset(scans, torch.zeros(1), []))).run_step(0)
        # getrusage would also charge it with the peak of the process that started it.
        print(1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]))
    """
    peak = int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    print(f"peak: {peak / 1e9:.2f} GB")
    assert peak < 5e9
