"""Bytes to records: messages in each format, and files."""
