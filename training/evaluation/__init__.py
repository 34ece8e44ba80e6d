"""hsg-eval: which pairs, which methods, their scores, and the tables and plot of those."""
