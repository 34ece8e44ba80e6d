"""Run an engine on torch tensors and a torch stream, with no copy.

hsg-build -o engine.plan && python examples/engine_torch.py engine.plan
"""

import sys

import torch

from hsganet.runtime.engine import Engine
from hsganet.runtime.phantom import phantom_pair

with Engine.load(sys.argv[1]) as engine:
    pair = phantom_pair(engine.description.shape)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        moving, fixed = (torch.from_numpy(image).cuda() for image in (pair.moving, pair.fixed))

        # The engine can allocate the result, which torch then wraps where it lies.
        first = torch.from_dlpack(engine(moving, fixed, stream=stream.cuda_stream))

        # In a loop, reuse the tensors: from the second call on, the network is one CUDA graph.
        displacement = torch.empty(engine.output_shape, device="cuda")
        for _ in range(3):
            engine(moving, fixed, out=displacement, stream=stream.cuda_stream)

        torch.testing.assert_close(displacement, first, rtol=0, atol=0.01)
        print(f"mean displacement: {displacement.norm(dim=1).mean().item():.2f} voxels")
