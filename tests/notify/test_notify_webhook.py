"""What each answer of a webhook means, and that its URL stays secret."""

import logging
import time
import traceback
from contextlib import closing
from email.utils import formatdate

import pytest
from click.testing import CliRunner

from cmdrift_worker.cli.main import main
from cmdrift_worker.notify import webhook
from cmdrift_worker.notify.webhook import Refused, Unavailable, Webhook, seconds_until
from tests.notify.receiver import SECRET, Receiver


def failure(url, kind):
    with closing(Webhook(url)) as hook, pytest.raises(kind) as caught:
        hook.post({"text": "a"})
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize("status", [408, 429, 500, 503, None, 0])
def test_a_failure_for_now(receiver, status, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.3 if status == 0 else 60)
    caplog.set_level(logging.DEBUG)
    receiver.status, receiver.headers = status, {"Retry-After": "7"}
    assert failure(receiver.url, Unavailable).retry_after == (7 if status else 0)
    assert SECRET not in caplog.text


def test_a_receiver_that_is_down_or_has_no_tls_fails_for_now(receiver):
    assert "SSL" in str(failure(receiver.url.replace("http:", "https:"), Unavailable))
    with Receiver() as gone:
        pass
    assert "refused" in str(failure(gone.url, Unavailable))


def test_a_refusal_gives_slacks_word_but_no_page_that_repeats_the_url(receiver):
    receiver.status, receiver.body = 410, b"channel_is_archived"
    assert "410 channel_is_archived" in str(failure(receiver.url, Refused))
    receiver.status, receiver.body = 404, f"Cannot POST {receiver.url}".encode()
    assert "answered 404." in str(failure(receiver.url, Refused))


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(receiver, status):
    receiver.next_statuses, receiver.headers = [status], {"Location": f"{receiver.url}/moved"}
    assert "Redirects are not followed" in str(failure(receiver.url, Refused))
    assert len(receiver.requests) == 1


def test_retry_after_is_seconds_or_a_date_and_is_bounded():
    assert seconds_until(formatdate(time.time() + 90, usegmt=True)) == pytest.approx(90, abs=5)
    odd = ["", "soon", "-5", "nan", formatdate(0), "Mon, 1 Jan 99999999999 00:00:00 GMT"]
    assert set(map(seconds_until, odd)) == {0}
    assert (seconds_until("1.5"), seconds_until("9" * 400)) == (1.5, 3600)


@pytest.mark.parametrize(
    ("env", "flags", "cause"),
    [
        ({}, [], "set CMDRIFT_WEBHOOK_URL"),
        ({}, ["--webhook-url", SECRET], "process list"),
        ({"CMDRIFT_WEBHOOK_URL_FILE": f"http://127.0.0.1/{SECRET}"}, [], "Cannot read"),
        ({"CMDRIFT_WEBHOOK_URL": SECRET}, ["--page-on", "changes"], "page_on takes"),
        ({"CMDRIFT_WEBHOOK_URL": SECRET}, ["--help"], "CMDRIFT_WEBHOOK_URL_FILE"),
        ({"CMDRIFT_WEBHOOK_URL": SECRET}, ["--notify-group", "cmdrift-t"], "workers' group"),
        *(
            ({"CMDRIFT_WEBHOOK_URL": url.format(SECRET)}, [], "must be an http(s) URL")
            for url in ("{}", "ftp://127.0.0.1/{}", "http://127.0.0.1:{}", "http://a..test/{}")
        ),
    ],
)
def test_a_wrong_setting_is_refused_without_showing_the_url(env, flags, cause, monkeypatch):
    monkeypatch.setattr("cmdrift_worker.notify.notifier.configure_logs", lambda settings: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("cmdrift_worker.kafka.cluster.connect", lambda _: pytest.fail("started"))
    command = ["notify", "--brokers", "127.0.0.1:1", "--topic", "t", *flags]
    said = CliRunner().invoke(main, command, env=env, catch_exceptions=False).output
    assert cause in said and SECRET not in said
