"""Reads CSV, TSV, JSON Lines, Parquet and ARFF, gzipped or not, in bounded memory."""

from cmdrift_worker.decode.files.source import FileSource, open_file

__all__ = ["FileSource", "open_file"]
