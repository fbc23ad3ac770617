"""Predict with the models that workers publish, or that a replay wrote."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from cmdrift.model import Model, join_parts, read_update
from cmdrift.state.codec import StateError
from cmdrift_worker.client.versions import Average, ModelVersions
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import Topics

if TYPE_CHECKING:
    from cmdrift_worker.kafka.tailer import TopicTailer

log = logging.getLogger("cmdrift.client")

MODEL_FILES = "stream-*.jsonl"  # in a replay's `model/`


class ModelClient:
    """Make one with `follow` or `open`. It may be shared among threads."""

    def __init__(self) -> None:
        self._versions = ModelVersions()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    @classmethod
    def follow(
        cls,
        brokers: str | Sequence[str] | Connection,
        topic: str,
        output_prefix: str | None = None,
    ) -> Self:
        """Read the models of source topic `topic`, then keep up with them in the background.

        Raises UserError if the cluster or the topic cannot be read.
        """
        from cmdrift_worker.kafka.tailer import TopicTailer

        if not isinstance(brokers, Connection):
            addresses = brokers.split(",") if isinstance(brokers, str) else brokers
            brokers = Connection(tuple(address.strip() for address in addresses))
        client = cls()
        tailer = TopicTailer(brokers, [Topics(topic, output_prefix=output_prefix).output("models")])
        try:
            while not tailer.is_caught_up:
                client._take(tailer)
        except BaseException:
            tailer.close()
            raise
        client._thread = threading.Thread(target=client._keep_up, args=(tailer,), daemon=True)
        client._thread.start()
        return client

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """A replay's output folder, or its `model/`. Raises UserError."""
        client, path = cls(), Path(folder)
        files = [*path.glob(MODEL_FILES), *path.glob(f"model/{MODEL_FILES}")]
        if not files:
            raise UserError(f"There is no model in {path}.")
        for file in files:
            try:
                client._versions.add(join_parts(map(read_update, file.read_bytes().splitlines())))
            except (OSError, StateError) as error:
                raise UserError(f"Cannot open {file}: {error}.") from error
        return client

    def models(self) -> dict[str, Model]:
        """Each stream's latest."""
        with self._changed:
            return self._versions.models()

    def model(self, stream: str | int | None = None, wait: float = 0) -> Model | Average:
        """A stream's latest model or, given no stream, the partitions' average. It stays as it is.

        Raises NoModel if there is none within `wait` seconds.
        """
        name = None if stream is None else str(stream)
        with self._changed:
            self._changed.wait_for(lambda: self._versions.has(name), wait)
            return self._versions.choose(name)

    def predict(self, X: Any, stream: str | int | None = None) -> NDArray[Any]:
        """A label, or a number, for each row of an array, a data frame or a list of dicts."""
        return self.model(stream).predict(X)

    def close(self) -> None:
        """Stop following. The models that it has stay usable."""
        self._closed.set()
        if self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_up(self, tailer: "TopicTailer") -> None:
        with closing(tailer):
            while not self._closed.is_set():
                try:
                    self._take(tailer)
                except Exception:  # A dead thread would serve old models for ever, in silence.
                    log.exception("Cannot follow the model updates; trying again")
                    self._closed.wait(5)

    def _take(self, tailer: "TopicTailer") -> None:
        for message in tailer.poll(0.1):
            with self._changed:
                try:
                    if (value := message.value()) is None:
                        self._versions.remove(message.key() or b"")
                    else:
                        self._versions.add(read_update(value), message.timestamp()[1])
                except StateError as error:
                    place = message.topic(), message.partition(), message.offset()
                    log.warning("Ignoring the model update at %s[%d]@%d: %r", *place, error)
                self._changed.notify_all()
