"""Runs one section in a process of its own, since a fault on the GPU spoils every later call in that process."""

import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from hsganet.export.gpu_check.results import Figure, Result, Setup

_MARK = "hsg-gpu-check result "


def run_apart(
    name: str, setup: Setup, wrapper: Sequence[str] = (), environment: Mapping[str, str] | None = None
) -> Iterator[Result]:
    """The results as they come, and one more if the process ends badly."""
    arguments = [name, setup.device, str(setup.folder), *map(str, setup.shape)]
    command = [*wrapper, sys.executable, "-m", __name__, *arguments]
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=environment, text=True, errors="replace"
        ) as process:
            for line in process.stdout or ():
                if not line.startswith(_MARK):
                    log.write(line)
                    continue
                fields = json.loads(line.removeprefix(_MARK))
                yield Result(**fields | {"figures": [Figure(**figure) for figure in fields["figures"]]})
        if process.returncode:
            log.seek(0)
            output = log.read()
            output = output if len(output) < 8000 else f"{output[:4000]}\n...\n{output[-4000:]}"
            yield Result(name, "its process", "failed", f"exit status {process.returncode}\n{output}")


def _main(name: str, device: str, folder: str, *sides: str) -> None:
    x, y, z = map(int, sides)
    setup = Setup(device, (x, y, z), Path(folder))
    if setup.on_gpu:
        import torch

        torch.cuda.set_device(device)
    for label, check in importlib.import_module(f"{__package__}.{name}").checks(setup):
        print(f"\n{_MARK}{json.dumps(asdict(Result.of(name, label, check)))}", flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
