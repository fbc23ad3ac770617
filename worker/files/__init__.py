"""Reads CSV, TSV, JSON Lines, Parquet and ARFF, gzipped or not, in bounded memory."""

from worker.files.source import FileSource, open_file

__all__ = ["FileSource", "open_file"]
