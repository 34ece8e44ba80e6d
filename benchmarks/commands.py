"""The commands whose time doesn't depend on a pair of scans."""

import itertools
import statistics
from pathlib import Path

import torch

from benchmarks.interfaces import Timing
from benchmarks.tools import run_command, warm_seconds
from hsganet.training import checkpoint
from hsganet.training.presets import PRESETS
from hsganet.training.step import Stepper
from hsganet.training.subjects import Collection
from hsganet.training.tasks import Setup, load_task


def _training_step(collection: Collection) -> Timing:
    model = checkpoint.load(checkpoint.BUNDLED)
    recipe = PRESETS[model.preset].recipe
    few = Collection(collection.split("train")[:3], collection.structures)
    setup = Setup(model.network, few, recipe, model.shape, torch.device("cpu"))
    stepper = Stepper(setup, load_task(setup))
    steps = itertools.count()
    return Timing(warm_seconds(lambda: stepper.run_step(next(steps)), 5))


def _quick(*arguments: object, status: int = 0) -> Timing:
    return Timing(statistics.median(run_command("hsg-run", *arguments, statuses=(status,))[0] for _ in range(5)))


def timings(collection: Collection, scratch: Path) -> dict[str, Timing]:
    model, text = scratch / "model.onnx", scratch / "text.nii.gz"
    text.write_text("not an image")
    return {
        "`hsg-run --help`": _quick("--help"),
        "`hsg-run`, refusing a file": _quick(text, text, "-o", scratch / "refused", status=2),
        "`hsg-export`": Timing(*run_command("hsg-export", "--ckpt", checkpoint.BUNDLED, "-o", model)),
        "`hsg-build --rtx --sm 89`": Timing(
            *run_command("hsg-build", model, "-o", scratch / "engine.plan", "--rtx", "--sm", 89)
        ),
        "A training step": _training_step(collection),
    }
