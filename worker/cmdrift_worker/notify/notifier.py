"""Posts each confirmed episode at least once, at a pace that Slack and its readers can take."""

import signal
import sys
import threading
import time
from contextlib import closing
from functools import partial

import structlog
import tenacity
from confluent_kafka import KafkaException

from cmdrift.results import Event
from cmdrift_worker.console import kind_of
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tailer import await_outputs
from cmdrift_worker.logs import configure_logs
from cmdrift_worker.notify.backlog import Backlog, fix_start
from cmdrift_worker.notify.message import MOST_EPISODES, Composer
from cmdrift_worker.notify.webhook import Refused, Unavailable, Webhook
from cmdrift_worker.settings.notify import NotifySettings
from cmdrift_worker.settings.topics import Topics

log = structlog.get_logger()

LEAST_GAP = 1.0  # seconds between posts, which is Slack's limit
_READ_SECONDS = 0.2
_BACKOFF = tenacity.wait_exponential(min=LEAST_GAP, max=60) + tenacity.wait_random(0, 0.5)
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def is_due(event: Event, kinds: tuple[str, ...]) -> bool:
    """An extension may turn harmful after its confirmation. Then its closing event is due."""
    is_confirmation = event.status == "confirmed" or (
        event.confirmed and event.is_harmful_extension
    )
    return is_confirmation and kind_of(event).replace(" ", "-") in kinds


def notify(connection: Connection, topics: Topics, settings: NotifySettings, since: int) -> None:
    """Run until a signal (exit 0) or a failure (exit 1). A new group begins at `since`."""
    configure_logs(settings)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    topic, group = topics.output("events"), settings.notify_group or f"{topics.group_id}-notify"
    if group == topics.group_id:
        raise UserError("notify_group must not be the workers' group.")
    composer = Composer(topics, connection.brokers[0], settings.runbook_url)
    with closing(Webhook(settings.webhook_url)) as webhook:
        log.info("Starting", topic=topic, group=group, page_on=settings.page_on)
        await_outputs(connection, topics.topic, [topic], log.info)
        try:
            fix_start(connection, topic, group, since)
            wanted = partial(is_due, kinds=settings.page_on)
            backlog = Backlog(connection, topic, group, settings.session_timeout, wanted)
            with closing(backlog):
                notifier = Notifier(backlog, composer, webhook, settings.page_interval)
                for number in _STOP_SIGNALS:  # From here on, a post under way is seen through.
                    signal.signal(number, lambda *_: notifier.stopping.set())
                notifier.run()
        except KafkaException as failure:
            error = failure.args[0]
            hint = " Check this user's ACLs." * (error.code() in cluster.DENIED)
            raise UserError(f"Cannot read {topic} as group {group}: {error.str()}.{hint}") from None


class Notifier:
    def __init__(
        self, backlog: Backlog, composer: Composer, webhook: Webhook, interval: float
    ) -> None:
        self.stopping = threading.Event()
        self._backlog, self._composer, self._webhook = backlog, composer, webhook
        self._interval = interval

    def run(self) -> None:
        """The first episode goes at once. Later ones gather, until they fill a message."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            wait=self._delay,
            sleep=self._read_for,
        )
        gather_until = 0.0
        while not self.stopping.is_set():
            is_full = len(self._backlog) >= MOST_EPISODES
            if is_full or (self._backlog and time.monotonic() >= gather_until):
                retrying(self._post)
                gather_until = time.monotonic() + self._interval
                self._read_for(LEAST_GAP)
            else:
                self._backlog.read(_READ_SECONDS)
        log.info("Stopped")

    def _post(self) -> None:
        """Each try takes the backlog as it then is: it may have grown, or gone to another."""
        if self.stopping.is_set() or not self._backlog:
            return
        message = self._composer.compose(self._backlog.first(MOST_EPISODES))
        try:
            self._webhook.post(message.payload())
        except Refused as refusal:
            if not refusal.may_be_the_message:
                raise
            log.warning("The webhook refused a message; trying a bare one", answer=refusal.answer)
            self._webhook.post(message.bare_payload())
        self._backlog.mark_posted(message.events)
        log.info("Posted", episodes=[event.episode for event in message.events])

    def _delay(self, attempt: tenacity.RetryCallState) -> float:
        failure = attempt.outcome and attempt.outcome.exception()
        assert isinstance(failure, Unavailable)
        seconds = max(failure.retry_after, _BACKOFF(attempt))
        facts = {"cause": str(failure), "waiting": len(self._backlog), "seconds": round(seconds)}
        log.warning("The webhook failed; trying again", **facts)
        return seconds

    def _read_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopping.is_set() and (left := deadline - time.monotonic()) > 0:
            self._backlog.read(min(left, _READ_SECONDS))
