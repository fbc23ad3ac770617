"""The names of the topics, and how missing ones are created."""

import re
from dataclasses import dataclass

from cmdrift.config.declare import REQUIRED, check, setting

TABLES = ("w_p", "w_c", "model")
WAITING = "waiting"  # has a changelog too, but lives on disk
OUTPUTS = {
    "events": "drift-events",
    "regions": "drift-regions",
    "models": "model-updates",
    "dead_letters": "dead-letters",
    "predictions": "predictions",
}
_NAME = re.compile(r"[a-zA-Z0-9._-]{1,220}")  # Kafka allows 249, and we add to names.


@dataclass(frozen=True)
class Topics:
    """The source topic, and the names that follow from it."""

    topic: str = setting(REQUIRED, "The topic of labelled records.")
    group: str | None = setting(
        None,
        "The workers' consumer group, which also names their state. By default, cmdrift-TOPIC.",
    )
    output_prefix: str | None = setting(
        None, "Start of the output topics' names. By default, TOPIC."
    )

    def __post_init__(self) -> None:
        for name in ("topic", "group", "output_prefix"):
            if (value := getattr(self, name)) is not None and not _NAME.fullmatch(value):
                allowed = "up to 220 letters, digits, '.', '_' or '-'"
                raise ValueError(f"{name} takes {allowed}, not {value!r}")

    @property
    def group_id(self) -> str:
        return self.group or f"cmdrift-{self.topic}"

    def output(self, kind: str) -> str:
        return f"{self.output_prefix or self.topic}.{OUTPUTS[kind]}"

    def changelog(self, table: str) -> str:
        return f"{self.group_id}-{table}-changelog"

    def relay(self, stage: str) -> str:
        return f"{self.group_id}-{stage}-relay"


@dataclass(frozen=True)
class TopicSettings:
    """How the topics that are missing get created."""

    replication_factor: int | None = setting(
        None,
        "Replicas of new topics. By default, as many as the source has, or the cluster's default.",
        (1, 32),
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
