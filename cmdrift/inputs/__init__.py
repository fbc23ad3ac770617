"""Watches records as they arrive, before any label, and names the field that went wrong."""
