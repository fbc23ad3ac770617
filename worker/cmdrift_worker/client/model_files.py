"""Where a replay's folder keeps its models."""

import hashlib
import re
from pathlib import Path

MODEL_FILES = "stream-*.jsonl"


def model_path(folder: Path, stream: str) -> Path:
    """Where a stream's latest model is kept, as the messages that Kafka would carry."""
    name = stream
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", stream):
        readable = re.sub(r"[^a-z0-9]+", "-", stream.lower())[:40]
        name = f"{readable}.{hashlib.sha256(stream.encode()).hexdigest()[:16]}"
    return folder / "model" / f"stream-{name}.jsonl"
