"""Many pairs from one table."""
