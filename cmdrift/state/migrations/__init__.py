"""One file for each step: `stream_2.migrate` turns a stream state of version 1 into version 2.

A step takes plain data and gives plain data. It imports nothing of cmdrift, which will change.
"""
