"""The settings of a connection: brokers, TLS and logins. Imports nothing heavy."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from cmdrift.config.declare import REQUIRED, check, setting

Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?")


@dataclass(frozen=True)
class Connection:
    """How to reach a cluster. Faust and confluent-kafka both follow it."""

    brokers: tuple[str, ...] = setting(REQUIRED, "Kafka's bootstrap servers: HOST:PORT.")
    security_protocol: Protocol = setting("PLAINTEXT", "As in any Kafka client.")
    tls_ca_file: Path | None = setting(None, "Certificates to trust (PEM), if not the system's.")
    tls_cert_file: Path | None = setting(None, "Our certificate, for mutual TLS (PEM).")
    tls_key_file: Path | None = setting(None, "Its private key (PEM).")
    tls_key_password: str | None = setting(None, "The key's password.", secret=True)
    sasl_mechanism: Mechanism = setting("PLAIN", "How to log in, with a SASL protocol.")
    sasl_username: str | None = setting(None, "User name for PLAIN or SCRAM.")
    sasl_password: str | None = setting(None, "Its password.", secret=True)
    oauth_token_url: str | None = setting(None, "OAuth token endpoint (client credentials).")
    oauth_client_id: str | None = setting(None, "OAuth client ID.")
    oauth_client_secret: str | None = setting(None, "OAuth client secret.", secret=True)
    oauth_scope: str | None = setting(None, "OAuth scope to ask for.")
    oauth_token_file: Path | None = setting(None, "A bearer token, reread every few seconds.")
    oauth_aws_region: str | None = setting(None, "Log in to Amazon MSK in this region, with IAM.")
    oauth_extensions: tuple[str, ...] = setting((), "SASL extensions to send: KEY=VALUE.")
    connect_timeout: float = setting(20.0, "Seconds to wait for a broker or token.", (1, 3600))

    def __post_init__(self) -> None:
        check(self)
        # The value is not shown: a URL pasted here may hold a password.
        if not self.brokers or not all(map(_ADDRESS.fullmatch, self.brokers)):
            raise ValueError("brokers takes HOST:PORT, with commas between, and no scheme")
        given = [item.name for item in fields(self) if getattr(self, item.name) != item.default]
        for name in given:
            value = getattr(self, name)
            if name.startswith("tls_") and not self.uses_tls:
                raise ValueError(f"{name} needs security_protocol SSL or SASL_SSL")
            if name.startswith(("sasl_", "oauth_")) and not self.uses_sasl:
                raise ValueError(f"{name} needs security_protocol SASL_SSL or SASL_PLAINTEXT")
            if name.startswith("oauth_") and not self.uses_oauth:
                raise ValueError(f"{name} needs sasl_mechanism OAUTHBEARER")
            if isinstance(value, Path) and not value.is_file():
                raise ValueError(f"{name} {value} does not exist")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("mutual TLS needs both tls_cert_file and tls_key_file")
        if self.uses_oauth:
            self._check_oauth()
        elif self.uses_sasl and not (self.sasl_username and self.sasl_password):
            raise ValueError(
                f"{self.sasl_mechanism} needs sasl_username, and CMDRIFT_SASL_PASSWORD "
                "or CMDRIFT_SASL_PASSWORD_FILE"
            )

    def _check_oauth(self) -> None:
        client = (self.oauth_token_url, self.oauth_client_id, self.oauth_client_secret)
        if not (self.oauth_token_file or self.oauth_aws_region or all(client)):
            raise ValueError(
                "OAUTHBEARER needs oauth_token_file, oauth_aws_region, or else oauth_token_url, "
                "oauth_client_id and CMDRIFT_OAUTH_CLIENT_SECRET"
            )
        if self.oauth_aws_region and (self.oauth_token_file or self.oauth_token_url):
            raise ValueError("oauth_aws_region excludes oauth_token_file and oauth_token_url")
        if self.oauth_aws_region and not re.fullmatch(r"[a-z-]+-\d+", self.oauth_aws_region):
            raise ValueError("oauth_aws_region takes a region's name, such as eu-west-1")
        for key, value in self.extensions.items():  # RFC 7628
            if key == "auth" or not re.fullmatch(r"[A-Za-z]+=[ -~]+", f"{key}={value}"):
                raise ValueError(
                    "oauth_extensions takes KEY=VALUE in ASCII, such as logicalCluster=lkc-abc123. "
                    "A key is letters only, and not auth"
                )
        if self.oauth_token_url and not re.fullmatch(r"https?://[^@]+", self.oauth_token_url):
            raise ValueError("oauth_token_url must be an http(s) URL without credentials")

    @property
    def extensions(self) -> dict[str, str]:
        """Lists of settings are split at commas, but a value may hold one."""
        pairs = re.split(r",(?=[^,]*=)", ",".join(self.oauth_extensions))
        return dict(pair.partition("=")[::2] for pair in pairs if pair)

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def uses_oauth(self) -> bool:
        return self.sasl_mechanism == "OAUTHBEARER"
