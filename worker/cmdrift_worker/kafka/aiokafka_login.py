"""aiokafka's logins. This overrides private parts of it, and its version is pinned for that.

Stock aiokafka ignores the end of a session (KIP-368), so a broker drops its connections amid
requests. It also takes a refused token for an accepted one, and retries refusals in silence.
"""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import Any

from aiokafka import conn
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import AuthenticationFailedError, KafkaConnectionError
from aiokafka.protocol.admin import SaslAuthenticateRequest

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.security import tls_context
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tokens import log, tokens_of

_SESSION_SHARE = 0.75
# For each broker that refused its last login: when it first did, when it last did, and why.
_refusals: dict[str, tuple[float, float, str]] = {}


def aiokafka_config(connection: Connection) -> dict[str, Any]:
    """Arguments for any client of aiokafka."""
    conn.AIOKafkaConnection = _Session
    return {
        "bootstrap_servers": list(connection.brokers),
        "client_id": "cmdrift",
        "security_protocol": connection.security_protocol,
        "ssl_context": tls_context(connection) if connection.uses_tls else None,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
        "sasl_oauth_token_provider": _Provider(connection) if connection.uses_oauth else None,
    }


async def keep_checking_logins(connection: Connection) -> None:
    """Raise UserError once the credentials have stopped working. A restart reads them again."""
    while True:
        await asyncio.sleep(1)
        if connection.uses_oauth:
            tokens_of(connection).check()
        for first, last, cause in _refusals.copy().values():
            # A broker that has just started may not know its users or their keys yet.
            if last - first > connection.connect_timeout:
                raise UserError(cause)


def check_login(connection: Connection, since: float) -> None:
    """Raise UserError if a refused login explains why nothing has come since then."""
    if connection.uses_oauth:
        tokens_of(connection).check()
    for _, last, cause in _refusals.copy().values():
        if last >= since:
            raise UserError(cause)


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(tokens_of(self._connection).valid)
        except UserError as error:  # It would kill whichever of aiokafka's tasks was connecting.
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._connection.extensions


class _Session(conn.AIOKafkaConnection):  # type: ignore[misc]
    """A connection that closes between requests before its session ends. The client opens another.

    Unlike a login renewed in place, that works when the new token names another principal.
    """

    _closes_at = math.inf

    def connected(self) -> bool:
        if time.monotonic() > self._closes_at and not self._requests:
            self.close(conn.CloseReason.IDLE_DROP)
        return bool(super().connected())

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        return self._log_in(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    async def _do_sasl_handshake(self) -> None:
        await super()._do_sasl_handshake()
        if _refusals.pop(self._broker, None):
            log.info("%s accepts the login again", self._broker)

    async def _log_in(self, answer: Awaitable[Any]) -> Any:
        began, response = time.monotonic(), await answer
        # OAUTHBEARER refuses with a challenge, and no error code (RFC 7628).
        challenge = response.sasl_auth_bytes if self._sasl_mechanism == "OAUTHBEARER" else b""
        if response.error_code or challenge:
            detail = response.error_message or challenge.decode(errors="replace")
            cause = f"Authentication failed at {self._broker}. Check the credentials. {detail}"
            if self._broker not in _refusals:
                log.warning("%s Trying again.", cause)
            _refusals[self._broker] = _refusals.get(self._broker, (began,))[0], began, cause
            raise AuthenticationFailedError(cause)
        if milliseconds := getattr(response, "session_lifetime_ms", 0):
            self._closes_at = began + _SESSION_SHARE * milliseconds / 1000
        return response

    @property
    def _broker(self) -> str:
        return f"{self.host}:{self.port}"
