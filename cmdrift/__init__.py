"""Detect concept drift, find where it happened, and repair the model."""
