"""How well the user's own model does, by its scores: measured, and estimated without labels."""
