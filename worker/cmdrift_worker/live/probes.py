"""Liveness and readiness, and the HTTP server for them and the metrics."""

import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from cmdrift_worker.errors import UserError


class Health:
    """A beat says that the worker made progress, or that it has nothing it could do."""

    def __init__(self, stall_timeout: float) -> None:
        self.recovered = False
        self.broker_answers = True
        self._stall_timeout = stall_timeout
        self._last_beat: float | None = None  # None while kernels compile

    @property
    def ready(self) -> bool:
        return self.hindrance is None

    @property
    def hindrance(self) -> str | None:
        """Why the worker is not ready."""
        if not self.alive:
            return "stalled"
        if not self.broker_answers:
            return "no broker answers"
        return None if self.recovered else "recovering"

    @property
    def alive(self) -> bool:
        return self._last_beat is None or time.monotonic() - self._last_beat < self._stall_timeout

    def beat(self) -> None:
        self._last_beat = time.monotonic()


def serve(host: str, port: int, health: Health, registry: CollectorRegistry) -> int:
    """Serve from a thread of its own, so that no backlog delays a probe. Gives the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                encoder, content_type = choose_encoder(self.headers.get("Accept", ""))
                self.answer(HTTPStatus.OK, encoder(registry), content_type)
            elif path == "/healthz":
                self.verdict(None if health.alive else "stalled")
            elif path == "/readyz":
                self.verdict(health.hindrance)
            else:
                self.answer(HTTPStatus.NOT_FOUND, b"Try /metrics, /healthz or /readyz.\n")

        def verdict(self, problem: str | None) -> None:
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            self.answer(status, f"{problem or 'ok'}\n".encode())

        def answer(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: Any) -> None:
            """Probes and scrapes are no news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise UserError(
            f"Cannot serve HTTP on {host}:{port}: {error.strerror}. "
            "Choose another --http-host or --http-port."
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return server.server_port
