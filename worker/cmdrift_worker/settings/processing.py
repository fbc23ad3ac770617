"""The settings of the processor: where a record keeps its parts, and the registry."""

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from cmdrift.config.declare import check, setting
from cmdrift.config.features import FeatureConfig
from cmdrift.config.join import JoinConfig
from cmdrift.config.method import Config

JOINED = ":joined"  # ends a value of `skip_records` that is for the stream behind a join stage
_PLACE = re.compile(rf"\d+:\d+({JOINED})?")


@dataclass(frozen=True)
class RecordSettings:
    """Where a record keeps its parts, and how records form streams."""

    label: str | None = setting(
        None,
        "Path or column of the label. By default `label`; in a file, also `class`, `target` "
        "or the last column.",
        needs_reset=True,
    )
    id: str = setting("id", "Path or column of the record's ID.")
    prediction: str = setting("prediction", "Path or column of your own model's prediction.")
    score: str | None = setting(
        None, "Path or column of your own model's probability, or of one for each class, as in p_*."
    )
    features_path: str = setting(
        "features", "Path of the features. Without it, all other fields are features."
    )
    time: str | None = setting(
        None, "Path or column of the record's time. By default, Kafka's timestamp."
    )
    labels_topic: str | None = setting(None, "A topic of labels, each with its record's ID.")
    stream_by: Literal["topic", "partition", "key"] | None = setting(
        None,
        "What gets a model of its own. By default topic, but an existing group keeps its choice.",
        needs_reset=True,
    )
    sample_share: float = setting(
        1.0, "Share of the common classes' rows to learn, past one core's rate.", (1e-6, 1)
    )
    max_streams: int = setting(
        2000, "Most streams in a partition; past it the longest idle is evicted.", (1, 10**6)
    )
    max_message_bytes: int = setting(1_048_576, "Largest record.", (100, 2**26))
    max_depth: int = setting(16, "Deepest nesting in a record.", (2, 100))

    def __post_init__(self) -> None:
        check(self)

    @property
    def joins_first(self) -> bool:
        """Whether labels are joined by ID before rows go to their streams."""
        return self.sample_share < 1 or (bool(self.labels_topic) and self.stream_by != "topic")


@dataclass(frozen=True)
class RegistrySettings:
    """Schema Registry, for Avro, Protobuf and JSON Schema."""

    registry_url: str | None = setting(None, "Schema Registry's URL.")
    registry_username: str | None = setting(None, "User name or API key for the registry.")
    registry_password: str | None = setting(None, "Its password.", secret=True)
    registry_ca_file: Path | None = setting(None, "Certificates to trust for the registry (PEM).")

    def __post_init__(self) -> None:
        if self.registry_url and not self.registry_url.startswith(("http://", "https://")):
            raise ValueError("registry_url must start with http:// or https://")
        if self.registry_url and "@" in self.registry_url:
            raise ValueError("put credentials in registry_username and registry_password")
        if self.registry_ca_file and not self.registry_ca_file.is_file():
            raise ValueError(f"registry_ca_file {self.registry_ca_file} does not exist")


@dataclass(frozen=True)
class Settings:
    """All that a `Processor` needs."""

    method: Config = field(default_factory=Config.of)
    fields: FeatureConfig = field(default_factory=FeatureConfig)
    records: RecordSettings = field(default_factory=RecordSettings)
    join: JoinConfig = field(default_factory=JoinConfig)
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    skip_records: tuple[str, ...] = setting(
        (), "Dead-letter these records unread: PARTITION:OFFSET."
    )

    def __post_init__(self) -> None:
        if bad := [item for item in self.skip_records if not _PLACE.fullmatch(item)]:
            raise ValueError(f"skip_records takes PARTITION:OFFSET, such as 0:1234, not {bad[0]!r}")
        for_labels = self.records.labels_topic, self.join.label_wait, self.records.sample_share < 1
        if self.fields.task == "unlabelled" and any(for_labels):
            raise ValueError(
                "task=unlabelled has no use for labels_topic, label_wait or sample_share. "
                "If labels come later, leave the task out: records are watched as they arrive"
            )

    def skipped(self, is_joined: bool = False) -> set[tuple[int, ...]]:
        """The partition and the offset of each of `skip_records`.

        One that has left a join stage must pass it again, or that would number other rows alike.
        """
        items = (item for item in self.skip_records if item.endswith(JOINED) == is_joined)
        return {tuple(map(int, item.split(":")[:2])) for item in items}

    def with_records(self, **changes: Any) -> "Settings":
        return replace(self, records=replace(self.records, **changes))

    def state_settings(self) -> dict[str, Any]:
        """The settings that shape a stream's state, as plain data, by their flat names."""
        values = (
            asdict(self.method) | asdict(self.fields) | asdict(self.records) | asdict(self.join)
        )
        values["stream_by"] = self.records.stream_by or "partition"
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
