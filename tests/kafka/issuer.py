"""An OAuth token endpoint on loopback."""

import base64
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.kafka.apache import USER

CLIENT_SECRET = "s3cret-of-the-client"
OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}


def unsigned_token(seconds=3600, **claims):
    """Kafka's default validator accepts such a token."""
    now = time.time()
    claims = {"sub": USER, "iat": now - 5, "exp": now + seconds} | claims
    parts = (
        base64.urlsafe_b64encode(json.dumps(each).encode()) for each in ({"alg": "none"}, claims)
    )
    return "".join(f"{part.decode().rstrip('=')}." for part in parts)


class Issuer(ThreadingHTTPServer):
    """Change its attributes while it runs. A `status` of None hangs up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Endpoint)
        self.seconds, self.status, self.delay = 3600, 200, 0
        self.answer = lambda: {
            "access_token": unsigned_token(self.seconds),
            "expires_in": self.seconds,
        }
        self.next_statuses = []  # given once each, before `status`
        self.answered = []  # the status of each request
        self.login = OAUTH | {
            # A port may come twice, and a process keeps its tokens.
            "oauth_token_url": f"http://127.0.0.1:{self.server_port}/{uuid.uuid4().hex}",
            "oauth_client_id": "worker",
            "oauth_client_secret": CLIENT_SECRET,
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        expected = "Basic " + base64.b64encode(f"worker:{CLIENT_SECRET}".encode()).decode()
        allowed = self.headers["Authorization"] == expected and b"client_credentials" in form
        planned = self.server.next_statuses
        status = planned.pop(0) if planned else self.server.status if allowed else 401
        self.server.answered.append(status)
        time.sleep(self.server.delay)
        if status:
            refusal = {"error": "invalid_client", "error_description": f"Not {CLIENT_SECRET}"}
            self.send_response(status)
            self.end_headers()
            answer = self.server.answer() if status == 200 else refusal
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
