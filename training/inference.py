"""A trained network made fast for a GPU: BatchNorm folded, FP16, channels last, and replayed as a CUDA graph."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from hsganet.training.gpu_fusion import fuse_convolutions
from hsganet.training.network import Triple
from hsganet.training.ops import is_gpu_inference


def _half_input(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    layout = torch.channels_last_3d if isinstance(module, nn.Conv3d) else torch.preserve_format
    return inputs[0].to(torch.float16, memory_format=layout)


def _fold_batch_norms(network: nn.Module) -> nn.Module:
    """A copy in evaluation mode, with each BatchNorm folded into the convolution before it."""
    network = copy.deepcopy(network).eval()
    for parent in list(network.modules()):
        if isinstance(parent, nn.Sequential):
            for i, layer in enumerate(list(parent)):
                if isinstance(layer, nn.BatchNorm3d) and i and isinstance(conv := parent[i - 1], nn.Conv3d):
                    parent[i - 1], parent[i] = nn.utils.fuse_conv_bn_eval(conv, layer), nn.Identity()
    return network


def half_precision(network: nn.Module) -> nn.Module:
    """A copy whose layers compute in FP16. Images stay FP32 up to their first layer, and fields from their Head on.

    Its convolutions run in our tensor-core kernel where `ops.is_gpu_inference` holds for the weights.
    """
    network = _fold_batch_norms(network)
    with torch.no_grad():
        if is_gpu_inference(next(network.parameters())):
            network = fuse_convolutions(network)
    for module in network.modules():
        if isinstance(module, nn.Conv3d | nn.Linear | nn.LayerNorm):
            module.to(torch.float16, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
            module.register_forward_pre_hook(_half_input)
        elif isinstance(module, nn.InstanceNorm3d) and not module.track_running_stats:
            module.train()  # the same numbers, by the path that keeps channels last
    return network


class GraphedNetwork:
    """`network`, already on the GPU `device`, captured once. Set `moving` and `fixed`, `replay`, and read `output`."""

    def __init__(self, network: nn.Module, shape: Triple, device: torch.device) -> None:
        self._network, self._device = network, device  # the graph reads the weights where they lie
        self.moving, self.fixed = (torch.zeros(1, 1, *shape, device=device) for _ in range(2))
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device), torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            # cuDNN must pick its algorithms before the capture, and on a stream other than the default one.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    network(self.moving, self.fixed)
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self.output = network(self.moving, self.fixed).contiguous()
        self._pinned = [torch.empty(t.shape, pin_memory=True) for t in (self.moving, self.fixed, self.output)]

    def replay(self) -> None:
        with torch.cuda.device(self._device):
            self._graph.replay()

    def predict(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """(X, Y, Z) host arrays in, a new (3, x, y, z) one out."""
        for image, pinned, target in zip((moving, fixed), self._pinned, (self.moving, self.fixed), strict=False):
            pinned.numpy()[0, 0] = image
            target.copy_(pinned, non_blocking=True)
        self.replay()
        return self._pinned[2].copy_(self.output).numpy()[0].copy()
