import os
import time

import pytest

from cmdrift_worker.errors import UserError
from cmdrift_worker.replay.parallel import run_all


def endless(advance):
    while True:
        time.sleep(0.01)


def failing(advance):
    raise UserError("It failed.")


def killed(advance):
    os._exit(9)


@pytest.mark.parametrize(("job", "words"), [(failing, "It failed"), (killed, "lower --jobs")])
def test_one_failure_stops_the_other_jobs(job, words):
    with pytest.raises(UserError, match=words):
        run_all([endless, job, endless, endless], 2, lambda done: None)
