"""One stream of records: the label join, the warm-up, and results in the user's names."""
