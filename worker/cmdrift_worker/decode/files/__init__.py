"""Reads files of every format, compressed or in parts, in bounded memory."""

from cmdrift_worker.decode.files.source import FileSource, open_file

__all__ = ["FileSource", "open_file"]
