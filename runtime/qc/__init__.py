"""Pages to look at: self-contained HTML with no script."""
