"""A training run: its folder, progress, validation, checkpoints and resuming."""

import dataclasses
import hashlib
import math
import statistics
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tensorboardX import SummaryWriter
from tqdm import tqdm

from hsganet.runtime.description import check_shape
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import writing
from hsganet.training import checkpoint
from hsganet.training.checkpoint import Checkpoint
from hsganet.training.network import Triple
from hsganet.training.presets import Recipe, build_network
from hsganet.training.pyramid import CORE_ONLY
from hsganet.training.step import Stepper, check_same_start, process_rank
from hsganet.training.subjects import Collection
from hsganet.training.tasks import Setup, load_task

_SECONDS_BETWEEN_SAVES = 30
_SECONDS_BETWEEN_READS = 2  # reading the losses waits for the GPU
#: The fields of a recipe that earlier releases did not record, with the values that they trained with.
_RECIPE_DEFAULTS = {
    "consistency": 0.0,
    "cross_entropy": 0.0,
    "synthesize": False,
    "whole_grid": False,
    "micro_batch": 1,
}


@dataclass(frozen=True)
class Run:
    """All that decides the weights. A folder resumes only under the same values."""

    collection: Collection
    preset: str
    recipe: Recipe
    settings: dict[str, Any] = field(default_factory=dict)
    shape: Triple = (160, 192, 224)
    init: Path | None = None
    seed: int = 0
    batch: int = 1
    mixed_precision: bool = False

    def summary(self) -> dict[str, Any]:
        """The run in plain data. File names can identify patients, so a checkpoint holds only their digest."""
        listed = [(s.image.name, s.labels and s.labels.name, s.split) for s in self.collection.subjects]
        training = self.collection.split("train")
        labelled_count = sum(subject.labels is not None for subject in training)
        is_synthesized = self.recipe.synthesize or self.preset == "tissue"
        return {
            "preset": self.preset,
            "settings": self.settings,
            "shape": list(self.shape),
            **dataclasses.asdict(self.recipe),
            "subjects": hashlib.sha256(repr((listed, self.collection.structures)).encode()).hexdigest()[:16],
            "training_scans": len(training),
            "used_labels": bool(self.recipe.dice) and (is_synthesized or labelled_count > 1),
            "seed": self.seed,
            "batch": self.batch,
            "mixed_precision": self.mixed_precision,
        }


def _identity(provenance: dict[str, Any] | None) -> Any:
    """What tells two checkpoints apart. Their settings don't, since a later format spells out more of them."""
    if provenance is None:
        return None
    run = provenance.get("run", {}) | {"settings": None}
    return provenance | {"run": run, "started_from": _identity(provenance.get("started_from"))}


def _resume(run: Run, folder: Path) -> Checkpoint:
    last = checkpoint.load(folder / "last.pt", allow_tissue=True)
    # A part that the folder's network lacks stays out, with its loss, unless the command asks for it.
    lacking = {name: False for name in CORE_ONLY if last.settings.get(name) is False}
    now = dataclasses.replace(run, settings=lacking | run.settings).summary()
    then = _RECIPE_DEFAULTS | last.provenance["run"] | {"settings": last.settings}
    free = ("steps",) if run.preset == "pyramid" and "recogniser" not in lacking else ("steps", "recognition")
    changed = [name for name in now if now[name] != then.get(name) and name not in free]
    starts = [checkpoint.load(run.init, allow_tissue=True).provenance if run.init else None]
    while run.init == checkpoint.BUNDLED and (earlier := (starts[-1] or {}).get("started_from")):
        starts.append(earlier)  # earlier releases bundled these
    if _identity(last.provenance.get("started_from")) not in map(_identity, starts):
        changed.append("starting point")
    if changed:
        raise InputError(f"{folder}: holds a run with another {', '.join(changed)}; choose another folder")
    return dataclasses.replace(last, provenance={**last.provenance, "run": now})


def _begin(run: Run, folder: Path) -> Checkpoint:
    if (folder / "best.pt").exists():
        raise InputError(f"{folder}: holds a best.pt but no last.pt to resume from; choose another folder")
    torch.manual_seed(run.seed)
    network = build_network(run.preset, **run.settings)
    provenance = {"hsganet": version("hsganet"), "torch": str(torch.__version__), "run": run.summary()}
    if run.init:
        earlier = checkpoint.load(run.init, allow_tissue=True)
        alike = earlier.settings | dict.fromkeys(CORE_ONLY) == run.settings | dict.fromkeys(CORE_ONLY)
        weights = earlier.network.state_dict()
        if earlier.preset != run.preset or not alike or network.load_state_dict(weights, strict=False).unexpected_keys:
            raise InputError(f"{run.init}: is another network ({earlier.preset}, settings {earlier.settings})")
        provenance["started_from"] = earlier.provenance
    return Checkpoint(network, run.preset, run.settings, run.shape, provenance, {"step": 0, "best": None})


class _Recorder:
    """Writes the run's folder. Of several processes, only the first has one."""

    def __init__(self, folder: Path, start: Checkpoint, stepper: Stepper) -> None:
        self.folder, self.start, self.stepper = folder, start, stepper
        self.best = start.progress["best"]
        self.pending: dict[int, dict[str, torch.Tensor]] = {}  # by step: the values that are still on the device
        self.save(start.progress["step"])
        self.log = SummaryWriter(str(folder / "logs"), purge_step=start.progress["step"] + 1, flush_secs=10)

    def save(self, step: int) -> None:
        states = [optimizer.state_dict() for optimizer in self.stepper.optimizers]
        progress = {"step": step, "best": self.best, "optimizers": states}
        checkpoint.save(self.folder / "last.pt", dataclasses.replace(self.start, progress=progress))
        self.saved_at = time.monotonic()

    def flush_losses(self) -> dict[str, float]:
        """Download and log the pending values, and return the mean of each term of the loss.

        Raises:
            InputError: If training has diverged. Nothing is saved after that.
        """
        keys = [(step, name) for step, terms in self.pending.items() for name in terms]
        values = torch.stack([self.pending[step][name] for step, name in keys]).tolist()
        series: dict[str, list[float]] = defaultdict(list)
        for (step, name), value in zip(keys, values, strict=True):
            if math.isfinite(value):
                series[name].append(value)
                self.log.add_scalar(name if name == "gradient_norm" else f"loss/{name}", value, step)
        state = torch.cat([tensor.flatten().float() for tensor in self.stepper.network.state_dict().values()])
        if not series.pop("gradient_norm", None) or not state.isfinite().all():
            raise InputError(f"training diverged by step {max(self.pending)}: lower learning_rate, in another folder")
        self.pending.clear()
        return {name: statistics.fmean(term_values) for name, term_values in series.items()}

    def validate(self, step: int) -> dict[str, float]:
        """Save `best.pt` if the validation score is the best so far, or if there is no validation split."""
        scores = self.stepper.task.validate_network()
        for name, value in scores.items():
            self.log.add_scalar(f"validation/{name}", value, step)
        score = scores.get("dice", scores.get("similarity"))
        if score is None or self.best is None or score > self.best:
            self.best = score
            provenance = {**self.start.provenance, "step": step} | ({"validation": scores} if scores else {})
            checkpoint.save(
                self.folder / "best.pt", dataclasses.replace(self.start, provenance=provenance, progress={})
            )
        self.save(step)
        return scores


def _run_steps(recorder: _Recorder, first: int, last: int, validate_every: int, deadline: float | None) -> None:
    """Take the steps after `first`, up to `last`. With a `deadline`, shorten the schedule so that it ends by then."""
    stepper, recipe = recorder.stepper, recorder.stepper.recipe
    read_times = deque([(time.monotonic(), first)], maxlen=10)
    step, read_interval = first, 1
    with recorder.log, tqdm(desc="training", initial=first, total=last, unit="step", disable=None) as bar:
        while step < min(last, stepper.recipe.steps):
            recorder.pending[step + 1] = stepper.run_step(step)
            step += 1
            bar.update()
            validation_due = step % validate_every == 0 or step == min(last, stepper.recipe.steps)
            if len(recorder.pending) < read_interval and not validation_due:
                continue
            terms = recorder.flush_losses()
            bar.set_postfix(loss=f"{sum(terms.values()):.3f}", refresh=False)
            read_times.append((now := time.monotonic(), step))
            steps_per_second = (step - read_times[0][1]) / (now - read_times[0][0])
            read_interval = round(_SECONDS_BETWEEN_READS * steps_per_second)
            if validation_due:
                scores = {f"validation {name}": value for name, value in recorder.validate(step).items()}
                text = ", ".join(f"{name} {value:.4f}" for name, value in (scores or terms).items())
                tqdm.write(f"step {step}/{min(last, stepper.recipe.steps)}: {text} ({steps_per_second:.1f} steps/s)")
            elif now - recorder.saved_at > _SECONDS_BETWEEN_SAVES:
                recorder.save(step)
            if deadline is not None and step < stepper.recipe.steps:
                reachable = step + max(1, int((deadline - now) * steps_per_second))
                stepper.recipe = dataclasses.replace(recipe, steps=min(recipe.steps, reachable))


def train(
    run: Run,
    folder: Path,
    device: torch.device,
    validate_every: int = 500,
    until: int | None = None,
    time_limit: float | None = None,
    cuda_graphs: bool = True,
) -> None:
    """Train to step `until` or the recipe's last, from `folder/last.pt` if it is there, and leave `folder/best.pt`.

    If the recipe's steps would take longer than `time_limit` seconds, its schedule is shortened to fit.
    """
    deadline = None if time_limit is None else time.monotonic() + time_limit
    if time_limit is not None and process_rank()[1] > 1:
        raise InputError("--time-limit needs a single process: with several, set --steps")
    check_shape(run.shape)
    if len(run.collection.split("train")) < 2:
        raise InputError("training needs at least two scans in the train split")
    start = _resume(run, folder) if (folder / "last.pt").exists() else _begin(run, folder)
    first, steps = start.progress["step"], min(until or run.recipe.steps, run.recipe.steps)
    check_same_start(first)
    if first >= steps and (folder / "best.pt").exists():
        tqdm.write(f"{folder} has already trained for {first} steps")
        return
    setup = Setup(start.network, run.collection, run.recipe, run.shape, device, run.mixed_precision)
    stepper = Stepper(setup, load_task(setup), run.seed, run.batch, cuda_graphs)
    stepper.load_optimizer_states(start.progress.get("optimizers", []))
    if process_rank()[0] > 0:
        for step in range(first, steps):
            stepper.run_step(step)
        return

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    recorder = _Recorder(folder, start, stepper)
    if first:
        tqdm.write(f"resuming at step {first}")
    _run_steps(recorder, first, steps, validate_every, deadline)
