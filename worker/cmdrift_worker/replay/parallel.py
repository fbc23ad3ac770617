"""Runs jobs in several processes, shows their progress, and stops them all if one fails."""

import _thread
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from cmdrift_worker.errors import UserError
from cmdrift_worker.processes import exit_with_parent

Result = TypeVar("Result")
Job = Callable[[Callable[[int], None]], Result]
"""Takes a function to call with how much it has done."""

_shared: list[Any] = []  # in a child: each job's progress, and last a flag that says stop


def run_all(jobs: Sequence[Job[Result]], at_once: int, show: Callable[[int], None]) -> list[Result]:
    """The jobs' results, in order. `show` gets the sum of their progress."""
    if min(at_once, len(jobs)) <= 1:
        progress = [0] * len(jobs)

        def advance(index: int, done: int) -> None:
            progress[index] = done
            show(sum(progress))

        return [job(partial(advance, index)) for index, job in enumerate(jobs)]

    context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork
    shared = context.RawArray("q", len(jobs) + 1)
    with ProcessPoolExecutor(min(at_once, len(jobs)), context, _begin, (shared,)) as pool:
        try:
            futures = [pool.submit(_run, job, index) for index, job in enumerate(jobs)]
            unfinished = set(futures)
            while unfinished:
                finished, unfinished = wait(unfinished, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                show(sum(shared))
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise UserError("A process was killed. If memory ran out, lower --jobs.") from None
        finally:
            shared[-1] = 1
            pool.shutdown(cancel_futures=True)


def _begin(shared: Any) -> None:
    def obey_stop() -> None:
        while True:
            time.sleep(0.1)
            if shared[-1]:
                _thread.interrupt_main()

    # Only a job is interrupted, never the pool's code.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=obey_stop, daemon=True).start()
    exit_with_parent()
    _shared.append(shared)


def _run(job: Job[Result], index: int) -> Result:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return job(partial(_shared[0].__setitem__, index))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
