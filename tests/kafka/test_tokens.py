"""Where tokens come from, when they are renewed, and which failures are waited out."""

import os
import ssl
import sys
import time
from unittest import mock

import pytest
import trustme
from botocore import exceptions as aws

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.security import client_config
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tokens import Outage, Tokens
from tests.kafka.apache import free_ports, wait_for
from tests.kafka.issuer import CLIENT_SECRET, OAUTH, Issuer, unsigned_token
from tests.kafka.test_logins import AWS

SIGNER = "aws_msk_iam_sasl_signer.MSKAuthTokenProvider"


def tokens_for(login, **changes):
    return Tokens(Connection(("127.0.0.1:9092",), **login | {"connect_timeout": 1} | changes))


def refusal_of(tokens):
    with pytest.raises(UserError) as caught:
        tokens.valid()
    assert not isinstance(caught.value, Outage)
    return str(caught.value)


def test_clients_share_a_token(issuer):
    for _ in range(3):
        client_config(Connection(("127.0.0.1:9092",), **issuer.login))["oauth_cb"]("")
    assert issuer.answered == [200]


@pytest.mark.parametrize(
    ("token", "expires_in", "seconds"),
    [("opaque", 100, 100), ("opaque", "100", 100), ("opaque", None, 300), (None, None, 1000)],
)
def test_a_token_is_renewed_halfway_through_its_life(issuer, token, expires_in, seconds):
    answer = {"access_token": token or unsigned_token(seconds), "expires_in": expires_in}
    issuer.answer = lambda: answer
    tokens = tokens_for(issuer.login)
    assert tokens.valid() == answer["access_token"]
    assert tokens.renew_at - time.time() == pytest.approx(seconds / 2, abs=5)


@pytest.mark.parametrize(("status", "delay"), [(503, 0), (401, 0), (200, 3)])
def test_a_token_serves_on_while_its_renewal_fails_or_hangs(issuer, status, delay):
    tokens = tokens_for(issuer.login)
    first = tokens.valid()
    issuer.status, issuer.delay, tokens.renew_at = status, delay, 0
    assert [tokens.valid(), tokens.valid()] == [first, first]
    assert issuer.answered == [200, status]


@pytest.mark.parametrize("status", [429, None])
def test_an_outage_is_waited_out(issuer, status):
    issuer.status = status
    tokens = tokens_for(issuer.login, connect_timeout=30)
    assert not tokens.latest()
    issuer.status = 200
    assert tokens.valid()


def test_a_long_outage_is_named(issuer):
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(Outage, match=rf"{url}: .*refused\. Waited 1 s"):
        tokens_for(issuer.login, oauth_token_url=url).valid()


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refusal_is_not_retried_and_shows_no_secret(issuer, status):
    issuer.status = status
    message = refusal_of(tokens_for(issuer.login))
    assert f"HTTP Error {status}" in message
    assert CLIENT_SECRET not in message
    assert issuer.answered == [status]


@pytest.mark.parametrize("answer", [{}, [], {"access_token": 1}, {"access_token": "a\x01b=c"}])
def test_an_answer_without_a_token_is_refused(issuer, answer):
    issuer.answer = lambda: answer
    assert "Cannot get an OAuth token" in refusal_of(tokens_for(issuer.login))


def test_an_endpoint_with_a_private_authority_needs_it_named(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issuer = Issuer()
    issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
    login = issuer.login | {"oauth_token_url": f"https://127.0.0.1:{issuer.server_port}"}
    with issuer:
        assert "CERTIFICATE_VERIFY_FAILED" in refusal_of(tokens_for(login))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert tokens_for(login).valid()


def test_a_file_is_followed_through_its_rewriting(tmp_path):
    (path := tmp_path / "token").write_text("first\n")
    tokens = tokens_for(OAUTH, oauth_token_file=path, connect_timeout=30)
    assert tokens.valid() == "first"
    path.write_text("")
    tokens.renew_at = 0
    assert tokens.valid() == "first"
    path.write_text("second\n")
    wait_for(lambda: tokens.valid() == "second", "the new token", 10)


@pytest.fixture
def msk():
    with mock.patch.dict(os.environ, AWS, clear=True):
        yield tokens_for(OAUTH, oauth_aws_region="eu-west-1", connect_timeout=30)


def test_without_the_signer_the_extra_is_named(msk, monkeypatch):
    monkeypatch.setitem(sys.modules, SIGNER, None)
    assert "msk extra" in refusal_of(msk)


def test_missing_aws_credentials_are_named(msk):
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    assert "found no AWS credentials" in refusal_of(msk)


def test_an_outage_of_aws_is_waited_out_and_its_refusal_is_not(msk):
    outage = aws.EndpointConnectionError(endpoint_url="sts")
    denied = aws.ClientError({"Error": {"Code": "AccessDenied"}}, "AssumeRoleWithWebIdentity")
    with mock.patch(f"{SIGNER}.generate_auth_token", side_effect=[outage, denied]):
        assert "AccessDenied" in refusal_of(msk)
