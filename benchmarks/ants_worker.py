"""ANTs' side of `ants_peer`: a job on each line of input, and its seconds on a line of output.

It runs in another, older Python, and imports nothing of ours.
"""

import json
import os
import shutil
import sys
import time

import ants


def apply(moving: str, fixed: str, field: str, warped: str) -> float:
    start = time.perf_counter()
    ants.image_write(ants.apply_transforms(ants.image_read(fixed), ants.image_read(moving), [field]), warped)
    return time.perf_counter() - start


def syn(moving: str, fixed: str, labels: str, field: str) -> float:
    """Composing the one field that we score is off the clock."""
    start = time.perf_counter()
    moving, fixed, labels = map(ants.image_read, (moving, fixed, labels))
    transforms = ants.registration(fixed, moving, "SyN", outprefix=field)["fwdtransforms"]
    ants.apply_transforms(fixed, labels, transforms, "nearestNeighbor")
    seconds = time.perf_counter() - start
    shutil.move(ants.apply_transforms(fixed, moving, transforms, compose=field), field)
    return seconds


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # ANTs prints too
    for line in sys.stdin:
        job, *paths = json.loads(line)
        print({"apply": apply, "syn": syn}[job](*paths), file=answers, flush=True)
