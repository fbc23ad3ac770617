"""Runs history through the processor: a file, or a range of a topic."""
