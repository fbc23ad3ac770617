"""Applies regions to a whole history: every record inside one, and the rows that are stale."""
