"""Run an engine on pycuda arrays, in pycuda's context and on its stream, with no copy.

hsg-build -o engine.plan && python examples/engine_pycuda.py engine.plan
"""

import sys

import numpy as np
import pycuda.autoinit  # noqa: F401  (makes a context current, which the engine joins)
from pycuda import driver, gpuarray

from hsganet.runtime.engine import Engine
from hsganet.runtime.phantom import phantom_pair

with Engine.load(sys.argv[1]) as engine:  # closed before pycuda destroys its context
    pair = phantom_pair(engine.description.shape)
    stream = driver.Stream()
    moving, fixed = (gpuarray.to_gpu_async(image, stream=stream) for image in (pair.moving, pair.fixed))
    displacement = gpuarray.empty(engine.output_shape, np.float32)

    for _ in range(3):  # from the second call on, the network is one CUDA graph
        engine(moving, fixed, out=displacement, stream=stream.handle)
    stream.synchronize()

    field = displacement.get()[0]
    np.testing.assert_allclose(field, engine.predict(pair.moving, pair.fixed), rtol=0, atol=0.01)
    print(f"mean displacement: {np.linalg.norm(field, axis=0).mean():.2f} voxels")
