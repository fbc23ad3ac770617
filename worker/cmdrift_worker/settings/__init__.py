"""What users can set, and how. Imports nothing heavy, so `--help` stays quick."""
