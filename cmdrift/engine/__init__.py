"""The method on numeric rows: the row loop, alarms, episodes and repair."""
