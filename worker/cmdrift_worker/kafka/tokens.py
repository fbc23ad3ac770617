"""Bearer tokens for OAUTHBEARER: where they come from, and how one is kept fresh."""

import base64
import functools
import json
import logging
import os
import re
import ssl
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection

log = logging.getLogger("cmdrift")  # Not structlog, which outside a worker prints to stdout.

_ASSUMED_SECONDS = 300.0
_LEAST_SECONDS = 2.0


class Outage(UserError):
    """The source of tokens gave no answer, and may give one soon."""


class Tokens:
    """One token for all of a process's clients, renewed halfway through its life.

    The other half is how long an outage of its source goes unnoticed by the brokers.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token, self._expires_at, self.renew_at = "", 0.0, 0.0
        self._failure: UserError | None = None
        self._renewal = threading.Thread()
        self._lock = threading.Lock()

    def latest(self) -> str:
        """The newest token, even if it has expired. A slow source delays this by a second."""
        with self._lock:
            if time.time() >= self.renew_at and not self._renewal.is_alive():
                self._renewal = threading.Thread(target=self._renew, name="token", daemon=True)
                self._renewal.start()
                self._renewal.join(1)
        return self._token

    def valid(self) -> str:
        """A token that has not expired. Waits out an outage for `connect_timeout`."""
        patience = self._connection.connect_timeout
        deadline = time.monotonic() + patience
        self.latest()
        while time.time() >= self._expires_at:
            self.check()
            if time.monotonic() > deadline:
                cause = self._failure or "The source of OAuth tokens does not answer."
                raise Outage(f"{cause} Waited {patience:g} s (--connect-timeout).")
            time.sleep(0.1)
            self.latest()
        return self._token

    def check(self) -> None:
        """Raise UserError if the token has expired and a new one is refused."""
        failure = self._failure
        if failure and not isinstance(failure, Outage) and time.time() >= self._expires_at:
            raise UserError(str(failure))

    def _renew(self) -> None:
        asked_at = time.time()
        try:
            token, seconds = _fetch(self._connection)
        except UserError as failure:
            is_news = type(failure) is not type(self._failure)
            if is_news and (self._token or isinstance(failure, Outage)):
                log.warning("%s Trying again.", failure)
            self._failure = failure
            self.renew_at = time.time() + min(max((self._expires_at - asked_at) / 10, 1), 30)
            return
        if self._failure and (self._token or isinstance(self._failure, Outage)):
            log.info("OAuth tokens arrive again")
        self._token, self._failure = token, None
        self._expires_at = max(asked_at + seconds, time.time() + _LEAST_SECONDS)
        self.renew_at = (asked_at + self._expires_at) / 2


tokens_of = functools.cache(Tokens)


def _fetch(connection: Connection) -> tuple[str, float]:
    """A new token, and the seconds for which it is good."""
    if connection.oauth_aws_region:
        return _from_aws(connection.oauth_aws_region)
    if connection.oauth_token_file:
        return _from_file(connection.oauth_token_file)
    return _from_endpoint(connection)


def _from_file(path: Path) -> tuple[str, float]:
    try:
        token = path.read_text("ascii", "replace").strip()
    except OSError as error:
        kind = Outage if isinstance(error, FileNotFoundError) else UserError
        raise kind(f"Cannot get an OAuth token from {path}: {error.strerror}.") from None
    if not token:  # Whatever renews it may be halfway.
        raise Outage(f"Cannot get an OAuth token from {path}: it is empty.")
    return _checked(token, path), _LEAST_SECONDS


def _from_endpoint(connection: Connection) -> tuple[str, float]:
    url = str(connection.oauth_token_url)
    cannot = f"Cannot get an OAuth token from {url}"
    form = {"grant_type": "client_credentials"}
    if connection.oauth_scope:
        form["scope"] = connection.oauth_scope
    login = (connection.oauth_client_id, connection.oauth_client_secret)
    basic = base64.b64encode(":".join(quote_plus(str(part)) for part in login).encode())
    try:
        request = Request(url, urlencode(form).encode())
        request.add_unredirected_header("Authorization", f"Basic {basic.decode()}")
        with urlopen(request, timeout=10) as response:
            answer = json.load(response)
        token = _checked(answer["access_token"], url)
        return token, float(answer.get("expires_in") or _seconds_left(token))
    except HTTPError as error:
        if error.code >= 500 or error.code in (408, 429):
            raise Outage(f"{cannot}: {error}.") from None
        raise UserError(
            f"{cannot}: {error}{_error_code(error)}. "
            "Check the URL, the scope, and the client's ID and secret."
        ) from None
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", None) or error
        kind = UserError if isinstance(reason, ssl.SSLCertVerificationError) else Outage
        raise kind(f"{cannot}: {reason}.") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{cannot}: its answer holds no token.") from None


def _error_code(refusal: HTTPError) -> str:
    """Such as invalid_scope. The rest of the answer may quote the secret."""
    with suppress(OSError, HTTPException):
        if found := re.search(rb'"error"\s*:\s*"([a-z_]{1,40})"', refusal.read(4096)):
            return f" ({found[1].decode()})"
    return ""


def _seconds_left(token: str) -> float:
    """`expires_in` is optional, but a JWT tells."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    except (ValueError, LookupError, TypeError):
        return _ASSUMED_SECONDS


def _checked(token: str, source: object) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise UserError(f"Cannot get an OAuth token from {source}: that is no bearer token.")
    return token


def _from_aws(region: str) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        from botocore import exceptions as aws
    except ImportError:
        raise UserError(
            "oauth_aws_region needs AWS's signer. Install cmdrift with its msk extra, "
            "or run: pip install aws-msk-iam-sasl-signer-python"
        ) from None
    # Else each token names a new session, and MSK refuses to renew a login as someone else.
    os.environ.setdefault("AWS_ROLE_SESSION_NAME", "cmdrift")
    cannot = "Cannot sign a token for MSK"
    try:
        # It claims 15 minutes, but the temporary credentials that sign it may have only 5 left.
        return generate_auth_token(region)[0], _ASSUMED_SECONDS
    except AttributeError:  # How the signer meets an empty chain of credentials.
        raise UserError(f"{cannot}: found no AWS credentials.") from None
    except (aws.ConnectionError, aws.HTTPClientError, aws.CredentialRetrievalError) as error:
        raise Outage(f"{cannot}: {error}.") from None
    except aws.ClientError as error:
        is_outage = "MaxAttemptsReached" in error.response.get("ResponseMetadata", {})
        raise (Outage if is_outage else UserError)(f"{cannot}: {error}.") from None
    except (aws.BotoCoreError, OSError, ValueError) as error:
        raise UserError(f"{cannot}: {error}.") from None
