"""Numeric targets: a model that predicts them, and bands that turn them into two classes."""
