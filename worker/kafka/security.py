"""One `Connection`, in the terms of each of the two Kafka clients."""

import asyncio
import base64
import json
import ssl
import time
from typing import Any
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from worker.errors import UserError
from worker.kafka.settings import Connection

_ASSUMED_TOKEN_SECONDS = 300


def client_config(connection: Connection) -> dict[str, Any]:
    """Settings for any client of confluent-kafka. With OAuth, poll it to renew its token."""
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
        "oauth_cb": (lambda _: oauth_token(connection)) if connection.uses_oauth else None,
    }
    return {name: value for name, value in config.items() if value is not None}


def aiokafka_config(connection: Connection) -> dict[str, Any]:
    """Arguments for the aiokafka clients inside Faust."""
    from aiokafka.abc import AbstractTokenProvider

    class Tokens(AbstractTokenProvider):  # type: ignore[misc]
        async def token(self) -> str:
            return (await asyncio.to_thread(oauth_token, connection))[0]

    return {
        "bootstrap_servers": list(connection.brokers),
        "client_id": "cmdrift",
        "security_protocol": connection.security_protocol,
        "ssl_context": tls_context(connection) if connection.uses_tls else None,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
        "sasl_oauth_token_provider": Tokens() if connection.uses_oauth else None,
    }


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


def oauth_token(connection: Connection) -> tuple[str, float]:
    """A bearer token, and the Unix time by which to renew it."""
    try:
        if connection.oauth_token_file:
            answer = {"access_token": connection.oauth_token_file.read_text("ascii").strip()}
        else:
            with urlopen(_token_request(connection), timeout=10) as response:
                answer = json.load(response)
        seconds = float(answer.get("expires_in", _ASSUMED_TOKEN_SECONDS))
        return answer["access_token"], time.time() + seconds
    except (OSError, ValueError, KeyError) as error:
        source = connection.oauth_token_file or connection.oauth_token_url
        reason = error if isinstance(error, OSError) else "its answer holds no token"
        raise UserError(f"Cannot get an OAuth token from {source}: {reason}.") from None


def _token_request(connection: Connection) -> Request:
    form = {"grant_type": "client_credentials"}
    if connection.oauth_scope:
        form["scope"] = connection.oauth_scope
    request = Request(str(connection.oauth_token_url), urlencode(form).encode())
    login = (connection.oauth_client_id, connection.oauth_client_secret)
    basic = base64.b64encode(":".join(quote_plus(str(part)) for part in login).encode())
    request.add_unredirected_header("Authorization", f"Basic {basic.decode()}")
    return request
