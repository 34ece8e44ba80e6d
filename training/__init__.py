"""The network, its losses, the training loop and evaluation. Needs torch."""
