"""Scores a network during training, through the runtime's own prepare and finish, on the scans' own grids."""

from dataclasses import dataclass

import numpy as np
import torch

from hsganet import kernels
from hsganet.training.metrics import dice
from hsganet.training.network import Network


@dataclass(frozen=True)
class ValidationPair:
    prepared: kernels.Prepared
    labels: tuple[kernels.Volume, kernels.Volume] | None  # moving and fixed, as structure indices


@torch.no_grad()
def validate(network: Network, pairs: list[ValidationPair], device: torch.device) -> dict[str, float]:
    """Mean similarity, folded share and, with labels, Dice. Leaves the network in evaluation mode."""
    if not pairs:
        return {}
    network.eval()
    rows, threads = [], torch.get_num_threads()
    for pair in pairs:
        images = (
            torch.from_numpy(image)[None, None].to(device) for image in (pair.prepared.moving, pair.prepared.fixed)
        )
        finished = kernels.finish(pair.prepared, network(*images)[0].cpu().contiguous().numpy(), threads=threads)
        row = {"similarity": finished.quality.similarity_after, "folded": finished.quality.folded_fraction}
        if pair.labels:
            warped = kernels.resample(pair.labels[0], finished.field, nearest=True, threads=threads)
            row["dice"] = np.nanmean(dice(warped, pair.labels[1].data, int(max(v.data.max() for v in pair.labels))))
        rows.append(row)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
