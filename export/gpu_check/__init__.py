"""hsg-gpu-check: the tests and benchmarks that need a GPU. The test suite runs the same checks on a CPU."""
