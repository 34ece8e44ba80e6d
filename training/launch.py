"""From hsg-train's options to a run on this process's device, alone or under torchrun."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from hsganet import kernels
from hsganet.runtime.errors import InputError
from hsganet.training import checkpoint
from hsganet.training.loop import Run, train
from hsganet.training.network import Triple
from hsganet.training.presets import PRESETS, configure
from hsganet.training.step import process_rank
from hsganet.training.subjects import read_subjects


def _device(name: str | None) -> torch.device:
    if name in (None, "cuda"):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name or torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if name not in present:
        raise InputError(f"--device {name}: PyTorch finds only {', '.join(present)} here")
    return torch.device(name)


def launch(
    subjects: Path,
    output: Path,
    preset: str,
    steps: int | None,
    assignments: Sequence[str],
    shape: Triple | None,
    structures: str | None,
    init: Path | None,
    fine_tune: bool,
    batch: int | None,
    validate_every: int,
    until: int | None,
    device: str | None,
    mixed_precision: bool | None,
    threads: int | None,
    seed: int,
    time_limit: float | None = None,
    cuda_graphs: bool = True,
    assume_orientation: str | None = None,
) -> None:
    if init and fine_tune:
        raise InputError("--init and --fine-tune each name the weights to start from: give one")
    settings, recipe = configure(preset, [*assignments, *([f"steps={steps}"] if steps else [])])
    if not shape:
        last = output / "last.pt"
        shape = checkpoint.load(last, allow_tissue=True).shape if last.exists() else PRESETS[preset].shape
    chosen = _device(device)
    on_gpu = chosen.type == "cuda"
    torch.set_num_threads(threads or max(1, kernels.default_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if on_gpu:
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    if mixed_precision is None:
        mixed_precision = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if on_gpu else "gloo")
    try:
        world = process_rank()[1]
        if batch and batch % world:
            raise InputError(f"--batch {batch} can't be shared evenly by {world} processes")
        run = Run(
            read_subjects(subjects, structures, assume_orientation),
            preset,
            recipe,
            settings,
            shape,
            checkpoint.BUNDLED if fine_tune else init,
            seed,
            batch or world,
            mixed_precision,
        )
        train(run, output, chosen, validate_every, until, time_limit, cuda_graphs)
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
