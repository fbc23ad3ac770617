import json
import signal
import subprocess
import sys
from functools import partial

from tests.input.driver import refusal
from tests.kafka.apache import wait_for
from tests.replay.history import send

EVENT = {
    "id": "e1-opened",
    "episode": "e1",
    "status": "opened",
    "stream": "shop\x1b[2J[red]",
    "kind": "change",
    "detector": "cmdd",
    "position": 1200,
    "onset": 1000,
    "evidence": 5,
    "threshold": 3,
    "confirmed": False,
    "record_id": "a",
    "onset_time": 1_699_000_000_000,
    "timestamp": 1_700_000_000_000,
}


def region_part(part):
    shared = {name: EVENT[name] for name in ("episode", "stream", "kind", "position")}
    lists = {name: [] for name in ("previous_ids", "conflict_ids", "features", "rules")}
    scores = {"share": 0.1, "accuracy": None, "user_accuracy": None}
    own = {"id": f"e1-final.{part}", "final": True, "current_ids": [f"r{part}"], "part": part}
    return shared | lists | scores | own | {"parts": 2}


def test_tail_does_not_wait_for_the_outputs_of_a_topic_that_does_not_exist(kafka):
    said = refusal("tail", "--brokers", kafka.address, "--topic", "misspelt")
    assert "Topic misspelt does not exist" in said


def test_tail_shows_each_message_once_as_it_arrives_until_interrupted(kafka, tmp_path):
    source = kafka.create_topic()
    events, regions = kafka.create_topic(f"{source}.drift-events"), f"{source}.drift-regions"
    command = [sys.executable, "-m", "cmdrift_worker", "tail", "--topic", source]
    command += ["--brokers", kafka.address]
    log = tmp_path / "log"
    # A shell starts background jobs deaf to Ctrl-C, and their children inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=listen) as process,
    ):
        try:
            wait_for(lambda: f"to create {regions}" in log.read_text(), "its wait")
            kafka.create_topic(regions)
            wait_for(lambda: "Ctrl-C" in log.read_text(), "its start")
            send(kafka.address, events, [json.dumps(EVENT), json.dumps(EVENT), "{"])
            send(kafka.address, regions, [json.dumps(region_part(part)) for part in (0, 0, 1)])
            wanted = "opened", "IDs: r0, r1", "Cannot read"
            wait_for(lambda: all(text in log.read_text() for text in wanted), log.read_text)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    line = r"2023-11-14 22:13:20 UTC  Stream shop\x1b[2J[red], row 1,200: change opened by cmdd"
    assert log.read_text().count(f"{line}, from about row 1,000 (2023-11-03 08:26:40 UTC)") == 1
    assert log.read_text().count("Final region: 2 current") == 1
