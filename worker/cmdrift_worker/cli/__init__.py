"""The `cmdrift` command, and what only its commands need."""
