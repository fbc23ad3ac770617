"""Posts to a webhook. Its URL is the credential, so no error or log may hold any part of it."""

import logging
import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2

from cmdrift_worker.errors import UserError

TIMEOUT = 10.0
LONGEST_RETRY_AFTER = 3600.0
_FOR_NOW = {408, 425, 429}
_OF_THE_MESSAGE = {400, 403, 413, 422}  # A firewall answers 403 to text that it dislikes.


class Unavailable(Exception):
    """The same message may succeed later."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Refused(UserError):
    """Trying again would not help."""

    def __init__(self, answer: str, status: int) -> None:
        redirect = " Redirects are not followed." * (status < 400)
        super().__init__(
            f"The webhook answered {answer}.{redirect} Check CMDRIFT_WEBHOOK_URL and the channel. "
            "What was not posted will be at the next start."
        )
        self.answer, self.may_be_the_message = answer, status in _OF_THE_MESSAGE


class Webhook:
    def __init__(self, url: str) -> None:
        logging.getLogger("httpx2").disabled = True  # It logs each request's URL.
        try:
            self._url = httpx2.URL(url.strip())
            self._url.host.encode("idna")  # as the resolver will
        except (httpx2.InvalidURL, UnicodeError):
            self._url = httpx2.URL()
        is_sound = self._url.host and (self._url.port or 0) < 2**16
        if not is_sound or self._url.scheme not in ("http", "https"):
            raise UserError("CMDRIFT_WEBHOOK_URL must be an http(s) URL.")
        self._client = httpx2.Client(timeout=TIMEOUT, follow_redirects=False)

    def post(self, payload: dict[str, Any]) -> None:
        """Raises Unavailable or Refused."""
        try:
            with self._client.stream("POST", self._url, json=payload) as response:
                if response.is_success:
                    return
                body = next(response.iter_raw(), b"").decode("ascii", "replace").strip()
        except httpx2.ConnectError as error:
            raise Unavailable(str(error).replace(self._url.host, "its host")) from None
        except httpx2.HTTPError as error:  # Its text may quote the server, and so the request.
            raise Unavailable(type(error).__name__) from None
        # Slack answers with one word, such as no_service. A longer page may repeat the URL.
        is_code = re.fullmatch(r"[a-z_]{1,40}", body) and body not in str(self._url)
        status = response.status_code
        answer = f"{status} {body}" if is_code else str(status)
        if status >= 500 or status in _FOR_NOW:
            raise Unavailable(answer, seconds_until(response.headers.get("Retry-After", "")))
        raise Refused(answer, status)

    def close(self) -> None:
        self._client.close()


def seconds_until(retry_after: str) -> float:
    """The header holds seconds or a date. Anything else counts as 0."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0
