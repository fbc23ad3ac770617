"""A webhook on loopback that checks each message against Slack's documented form."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import msgspec

from cmdrift.results import Event, Rule

SECRET = "s3cret-0f-the-hook"


def event(number=1, status="confirmed", text="country = NZ and amount > 300: fraud rose", **fields):
    episode = f"g1-p0-o0-e{number}"
    rule = Rule(text=text, conditions=[], before=None, after=None, traffic_before=0, traffic=0.04)
    given = {"stream": f"shop-{number}", "kind": "change", "confirmed": status != "opened"}
    given |= {"rule": rule, "share": 0.04, "error_before": 0.008, "error": 0.31, "onset": 1000}
    given |= {"onset_time": 1_699_000_000_000, "position": 1200, "record_id": "a"}
    given |= {"detector": "cmdd", "evidence": 5.0, "threshold": 3.0, "episode": episode}
    return Event(id=f"{episode}-{status}", status=status, **given | fields)


def encoded(events):
    return list(map(msgspec.json.encode, events))


def shown(payload):
    """The text of its blocks. Fails on what Slack would refuse, cut or obey."""
    assert 0 < len(payload["text"]) < 40_000 and not re.search("[<>]", payload["text"])
    texts = []
    for block in payload.get("blocks", []):
        assert block["type"] == "rich_text"
        for part in block["elements"]:
            assert part["type"] in ("rich_text_section", "rich_text_preformatted")
            texts += [each["text"] for each in part["elements"]]
    assert all(texts)
    return "\n".join(texts)


class Request(NamedTuple):
    time: float
    path: str
    status: int | None
    payload: dict


class Receiver(ThreadingHTTPServer):
    """Change its attributes while it runs. A status of None hangs up, and 0 never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.status, self.next_statuses = 200, []  # those are given once each, first
        self.headers, self.body, self.requests = {}, b"rollup_error", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def accepted(self):
        return [each.payload for each in self.requests if each.status == 200]

    def episodes(self):
        """Their numbers, once for each time that an accepted message tells of them."""
        text = "\n".join(each["text"] for each in self.accepted())
        return sorted(map(int, re.findall(r"(?<!--episode )g1-p0-o0-e(\d+)", text)))


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        assert self.headers["Content-Type"] == "application/json"
        shown(payload := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status = server.next_statuses.pop(0) if server.next_statuses else server.status
        server.requests.append(Request(time.monotonic(), self.path, status, payload))
        if status == 0:
            self.rfile.read()
        elif status:
            self.send_response(status)
            for header in server.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"ok" if status == 200 else server.body)

    def log_message(self, *_):
        pass
