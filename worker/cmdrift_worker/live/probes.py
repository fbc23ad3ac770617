"""Liveness and readiness, and the HTTP server for them and the metrics."""

import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler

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


def serve(host: str, port: int, health: Health, metrics: CollectorRegistry) -> int:
    """Serve from a thread of its own, so that no backlog delays a probe. Gives the port."""

    class Handler(MetricsHandler):
        timeout, registry = 10, metrics

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            problems = {
                "/healthz": None if health.alive else "stalled",
                "/readyz": health.hindrance,
            }
            if path == "/metrics":
                super().do_GET()
            elif path not in problems:
                self.answer(HTTPStatus.NOT_FOUND, "Try /metrics, /healthz or /readyz.")
            elif problem := problems[path]:
                self.answer(HTTPStatus.SERVICE_UNAVAILABLE, problem)
            else:
                self.answer(HTTPStatus.OK, "ok")

        def answer(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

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
