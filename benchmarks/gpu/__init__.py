"""A self-contained GPU benchmark: pack.py builds an archive, and run.py runs it on a machine with no network."""
