"""One step of training. Every random choice follows from the seed and the pair's number, so runs can be resumed."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from hsganet.runtime.errors import InputError
from hsganet.training.cuda_graphs import GraphCache
from hsganet.training.optim import learning_rate, make_optimizers
from hsganet.training.tasks import Setup, Task


class Stepper:
    """Trains the network of `setup` on `task`, with `batch` samples a step over all processes.

    No method synchronizes with a GPU. With `cuda_graphs`, a GPU replays whatever can be captured.
    """

    def __init__(self, setup: Setup, task: Task, seed: int = 0, batch: int = 1, cuda_graphs: bool = True) -> None:
        self.network, self.recipe, self.task, self.seed, self.batch = setup.network, setup.recipe, task, seed, batch
        self.network.to(setup.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.optimizers = make_optimizers(self.network, self.recipe)
        is_cuda = setup.device.type == "cuda"
        self._generator = torch.cuda.default_generators[setup.device.index] if is_cuda else torch.default_generator
        self._graphs = GraphCache(setup.device) if cuda_graphs and is_cuda else None
        # All gradients are views of one buffer: it is zeroed, reduced and clipped at once, and its address is fixed.
        parameters = list(self.network.parameters())
        self._gradient = torch.zeros(sum(p.numel() for p in parameters), device=setup.device)
        for parameter, part in zip(parameters, self._gradient.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())

    def load_optimizer_states(self, states: list[dict[str, Any]]) -> None:
        """Restore the optimizers' moments. Their options stay, since they depend on the device."""
        for optimizer, state in zip(self.optimizers, states, strict=False):
            optimizer.load_state_dict(state | {"param_groups": optimizer.state_dict()["param_groups"]})

    def _run_function(self, key: Hashable, function: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return self._graphs.run_function(key, function) if self._graphs and self.task.capturable else function()

    def _accumulate_gradient(self, variant: Hashable) -> dict[str, Tensor]:
        terms = self.task.compute_losses(variant)
        (torch.stack(list(terms.values())).sum() / self.batch).backward()
        return {name: term.detach() for name, term in terms.items()}

    def _update_weights(self) -> dict[str, Tensor]:
        norm = self._gradient.norm()
        self._gradient.div_(norm.clamp_min(1)).nan_to_num_(0, 0, 0)  # a non-finite gradient becomes zero
        for optimizer in self.optimizers:
            optimizer.step()
        return {"gradient_norm": norm}

    def compute_gradients(self, step: int) -> dict[str, Tensor]:
        """Leave the batch's mean gradient on the weights, and return this process's mean of each term of the loss."""
        self.network.train()
        # One sample's statistics are not the running ones that inference uses: finish training on those.
        is_frozen = step >= self.recipe.steps * (1 - self.recipe.freeze_norm)
        for module in self.network.modules():
            if is_frozen and isinstance(module, nn.BatchNorm3d):
                module.eval()
        self._gradient.zero_()
        rank, world = process_rank()
        samples = []
        for index in range(step * self.batch + rank, (step + 1) * self.batch, world):
            rng = np.random.default_rng([self.seed, index])
            self._generator.manual_seed(int(rng.integers(2**63)))
            variant = self.task.draw_variant(rng)
            samples.append(self._run_function((variant, is_frozen), partial(self._accumulate_gradient, variant)))
        if world > 1:
            dist.all_reduce(self._gradient)
            for statistic in self.network.buffers():  # or, once frozen, each process would have a network of its own
                dist.broadcast(statistic, 0)
        names = dict.fromkeys(name for terms in samples for name in terms)
        return {name: torch.stack([s[name] for s in samples if name in s]).sum() / len(samples) for name in names}

    def run_step(self, step: int) -> dict[str, Tensor]:
        """Take `step`, counted from 0. Return the terms of the loss and `gradient_norm`, as tensors on the device."""
        terms = self.compute_gradients(step)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"].fill_(learning_rate(self.recipe, step) * group.get("rate_share", 1))
        return terms | self._run_function("update", self._update_weights)


def check_same_start(step: int) -> None:
    """Refuse processes that would resume from different checkpoints."""
    if dist.is_initialized():
        steps: list[int | None] = [None] * dist.get_world_size()
        dist.all_gather_object(steps, step)
        if len(set(steps)) > 1:
            raise InputError(f"the processes would start at steps {steps}: give them one shared folder")


def process_rank() -> tuple[int, int]:
    """This process's number, and how many processes train together."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
