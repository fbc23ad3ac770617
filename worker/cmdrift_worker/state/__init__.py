"""A partition's checkpoints, and recovery from them."""
