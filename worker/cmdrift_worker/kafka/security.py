"""A `Connection` in the terms of confluent-kafka, and of Python's TLS."""

import ssl
import time
from collections.abc import Callable
from typing import Any

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tokens import tokens_of


def client_config(connection: Connection) -> dict[str, Any]:
    """Settings for any client of confluent-kafka. With OAuth, this waits for a token."""
    config = {
        "bootstrap.servers": ",".join(connection.brokers),
        "client.id": "cmdrift",
        "allow.auto.create.topics": False,  # By default, asking about a topic creates it.
        "log_level": 0,  # Failures reach us as errors; its own log would break ours.
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
        "security.protocol": connection.security_protocol,
        "ssl.ca.location": connection.tls_ca_file,
        "ssl.certificate.location": connection.tls_cert_file,
        "ssl.key.location": connection.tls_key_file,
        "ssl.key.password": connection.tls_key_password,
        "sasl.mechanism": connection.sasl_mechanism if connection.uses_sasl else None,
        "sasl.username": connection.sasl_username,
        "sasl.password": connection.sasl_password,
        "oauth_cb": _token_callback(connection) if connection.uses_oauth else None,
    }
    return {name: value for name, value in config.items() if value is not None}


def _token_callback(connection: Connection) -> Callable[[str], tuple[Any, ...]]:
    tokens = tokens_of(connection)
    tokens.valid()  # Here, since a client's constructor gives up after 10 s and garbles the cause.

    def callback(_: str) -> tuple[Any, ...]:
        # librdkafka asks again shortly before the time given, but after an exception only in 10 s.
        token = tokens.latest()
        return token, max(tokens.renew_at, time.time() + 1), "", connection.extensions

    return callback


def tls_context(connection: Connection) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=connection.tls_ca_file)
    except OSError as error:
        raise UserError(f"Cannot read tls_ca_file as PEM certificates: {error}") from error
    if connection.tls_cert_file:
        # An empty password keeps OpenSSL from prompting for one.
        password = connection.tls_key_password or ""
        try:
            context.load_cert_chain(connection.tls_cert_file, connection.tls_key_file, password)
        except OSError as error:
            raise UserError(
                "Cannot load tls_cert_file with tls_key_file. They must be a matching pair in "
                f"PEM, and an encrypted key needs CMDRIFT_TLS_KEY_PASSWORD: {error}"
            ) from error
    return context
