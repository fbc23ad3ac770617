"""Learners. The committee is the default; the others learn from the filtered sample alone."""
