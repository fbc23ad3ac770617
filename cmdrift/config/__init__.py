"""Settings and how they are declared. Imports nothing heavy, so `--help` stays quick."""
