"""Set-up for the processes that run a processor."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import threading


def collect_rarely() -> None:
    """Each batch makes thousands of short-lived objects, none of them in a cycle."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # or the exit walks through all of numba's, several times


def release_free_memory() -> None:
    """glibc keeps what one thread has freed from all the others, until it is told to let go."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def exit_with_parent() -> None:
    """In a child process: end when the parent does, however that ends."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
