"""The settings of Kafka connections and of the worker. Imports nothing heavy."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from cmdrift.config.declare import REQUIRED, check, setting

Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

TABLES = ("w_p", "w_c", "model")
OUTPUTS = {
    "events": "drift-events",
    "regions": "drift-regions",
    "models": "model-updates",
    "dead_letters": "dead-letters",
    "predictions": "predictions",
}
_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?")
_NAME = re.compile(r"[a-zA-Z0-9._-]{1,220}")  # Kafka allows 249, and we add to names.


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


@dataclass(frozen=True)
class Topics:
    """The source topic, and the names that follow from it."""

    topic: str = setting(REQUIRED, "The topic of labelled records.")
    group: str | None = setting(
        None, "The workers' consumer group, which also names their state: cmdrift-TOPIC."
    )
    output_prefix: str | None = setting(None, "Start of the output topics' names: TOPIC.")

    def __post_init__(self) -> None:
        for name in ("topic", "group", "output_prefix"):
            if (value := getattr(self, name)) is not None:
                check_name(name, value)

    @property
    def group_id(self) -> str:
        return self.group or f"cmdrift-{self.topic}"

    def output(self, kind: str) -> str:
        return f"{self.output_prefix or self.topic}.{OUTPUTS[kind]}"

    def changelog(self, table: str) -> str:
        return f"{self.group_id}-{table}-changelog"


def check_name(name: str, value: str) -> None:
    if not _NAME.fullmatch(value):
        raise ValueError(f"{name} takes up to 220 letters, digits, '.', '_' or '-', not {value!r}")


@dataclass(frozen=True)
class TopicSettings:
    """How the topics that are missing get created."""

    replication_factor: int | None = setting(
        None, "Replicas of new topics: as the source topic, or the cluster's default.", (1, 32)
    )
    topic_config: tuple[str, ...] = setting(
        (), "Kafka settings of new topics, such as retention.ms=86400000."
    )

    def __post_init__(self) -> None:
        check(self)
        for item in self.topic_config:
            if item.startswith("cleanup.policy="):
                raise ValueError("topic_config cannot set cleanup.policy: each topic needs its own")
            if not re.fullmatch(r"[\w.-]+=.*", item):
                raise ValueError(f"topic_config takes KEY=VALUE, not {item!r}")

    @property
    def config(self) -> dict[str, str]:
        return dict(item.split("=", 1) for item in self.topic_config)


@dataclass(frozen=True)
class WorkerSettings:
    """How the worker runs. Any of these may change between restarts."""

    start: Literal["earliest", "latest"] = setting(
        "earliest", "Where a new group begins to read the topic."
    )
    predictions: bool = setting(False, "Also write each record's prediction to TOPIC.predictions.")
    new_topics: TopicSettings = field(default_factory=TopicSettings)
    checkpoint_interval: float = setting(5.0, "Seconds between checkpoints.", (0.05, 600))
    session_timeout: float = setting(
        10.0, "Seconds of silence after which a worker's partitions move.", (1, 60)
    )
    stall_timeout: float = setting(
        120.0, "Seconds without progress after which liveness fails.", (1, 86_400)
    )
    http_host: str = setting("127.0.0.1", "Address of /metrics, /healthz and /readyz.")
    http_port: int = setting(9464, "Their port; 0 picks a free one.", (0, 65_535))
    metric_streams: int = setting(20, "Streams of a partition named in metrics.", (0, 1000))
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "Least level shown.")
    log_format: Literal["auto", "json", "text"] = setting(
        "auto", "`auto` is text on a terminal, and JSON elsewhere."
    )

    def __post_init__(self) -> None:
        check(self)
