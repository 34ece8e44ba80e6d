"""Training images synthesized from label maps, on the training device.

Every random value comes from the device's default generator and stays in a tensor, so a CUDA graph can capture a whole
sample. Volumes are (1, C, X, Y, Z), with axes that run left, inferior and anterior.
"""
