"""The settings of the running worker."""

from dataclasses import dataclass, field
from typing import Literal

from cmdrift.config.declare import check, setting
from cmdrift_worker.settings.topics import TopicSettings


@dataclass(frozen=True)
class ServiceSettings:
    """What the worker and `notify` share."""

    session_timeout: float = setting(
        10.0, "Seconds of silence after which a process's partitions move.", (1, 60)
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "Least level shown.")
    log_format: Literal["auto", "json", "text"] = setting(
        "auto", "`auto` is text on a terminal, and JSON elsewhere."
    )

    def __post_init__(self) -> None:
        check(self)


@dataclass(frozen=True)
class WorkerSettings(ServiceSettings):
    """How the worker runs. Any of these may change between restarts."""

    start: Literal["earliest", "latest"] = setting(
        "earliest", "Where a new group begins to read the topic."
    )
    predictions: bool = setting(False, "Also write each record's prediction to TOPIC.predictions.")
    new_topics: TopicSettings = field(default_factory=TopicSettings)
    checkpoint_interval: float = setting(5.0, "Seconds between checkpoints.", (0.05, 600))
    stall_timeout: float = setting(
        120.0, "Seconds without progress after which liveness fails.", (1, 86_400)
    )
    http_host: str = setting("127.0.0.1", "Address of /metrics, /healthz and /readyz.")
    http_port: int = setting(9464, "Their port; 0 picks a free one.", (0, 65_535))
    metric_streams: int = setting(20, "Streams of a partition named in metrics.", (0, 1000))
