"""Episodes as a message in the form that Slack's incoming webhooks take."""

import html
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cmdrift.regression.amounts import amounts
from cmdrift.results import Event
from cmdrift_worker.console import kind_of
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import counted, harm, percent, printable, when

MOST_EPISODES = 20  # in one message
MOST_CHARACTERS = 4000  # of several episodes' text, as Slack advises; it cuts at 40,000
# Just inside what would be a mention or a link: <!channel>, @here, https://, www.
_ACTIVE = re.compile(r"(?<=<)(?=[^\s=])|(?<=@)(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "\u2060"  # has no width


class _Kind(NamedTuple):
    name: str
    meaning: str
    anchor: str  # in the runbook


_KINDS = {
    "change": _Kind(
        "concept change",
        "The same inputs now get other labels. If the labels are right, retrain your model.",
        "#cmdriftconceptchange",
    ),
    "harmful extension": _Kind(
        "harmful extension",
        "The model fails on inputs of a new kind. Fix their producer, or else retrain your model.",
        "#cmdriftharmfulextension",
    ),
    "input fault": _Kind(
        "input fault",
        "A field of the arriving records has changed. Look for a release of their producer.",
        "#cmdriftinputfault",
    ),
    "extension": _Kind("extension", "The inputs have moved, and the model has not suffered.", ""),
}


class Message(NamedTuple):
    events: Sequence[Event]
    title: str
    lines: list[str]
    commands: list[str]
    runbook: str | None

    @property
    def text(self) -> str:
        parts = filter(None, [self.title, *self.lines, *self.commands, self.runbook])
        return html.escape("\n".join(parts), quote=False)  # Slack's three: & < >

    def payload(self) -> dict[str, Any]:
        """Slack shows the blocks, whose text it never parses. Notifications show `text`."""

        def text(words: str, **more: Any) -> dict[str, Any]:
            return {"type": "text", "text": words, **more}

        story = [text(f"{self.title}\n", style={"bold": True}), text("\n".join(self.lines))]
        parts = [("section", story), ("preformatted", [text("\n".join(self.commands))])]
        if self.runbook:
            parts.append(("section", [{"type": "link", "url": self.runbook, "text": "Runbook"}]))
        elements = [{"type": f"rich_text_{kind}", "elements": inside} for kind, inside in parts]
        blocks = [{"type": "rich_text", "elements": elements}]
        return {"text": self.text, "blocks": blocks, "mrkdwn": False, "unfurl_links": False}

    def bare_payload(self) -> dict[str, Any]:
        """Without blocks or anything from the records, for a receiver that refused the whole."""
        episodes = ", ".join(map(_episode, self.events))
        line = f"The webhook refused the details, which `cmdrift tail` shows. Episodes: {episodes}"
        return {"text": self._replace(lines=[line]).text}


class Composer(NamedTuple):
    topics: Topics
    broker: str
    runbook_url: str | None = None

    def compose(self, events: Sequence[Event]) -> Message:
        """Of as many of the first as fit one message."""
        for count in range(min(len(events), MOST_EPISODES), 1, -1):
            chosen = events[:count]
            message = self._message(chosen, list(map(_in_brief, chosen)), "EPISODE")
            if len(message.text) <= MOST_CHARACTERS:
                return message
        return self._message(events[:1], list(_in_full(events[0])), _episode(events[0]))

    def _message(self, events: Sequence[Event], lines: list[str], episode: str) -> Message:
        counts = Counter(map(kind_of, events))
        kinds = {kind: counts[name] for name, kind in _KINDS.items() if name in counts}
        what = ", ".join(counted(count, kind.name) for kind, count in kinds.items())
        title = f"{what.removeprefix('1 ').capitalize() if len(events) == 1 else what} on "
        gravest = next(iter(kinds))
        select = ["cmdrift", "select", "--brokers", self.broker, "--topic", self.topics.topic]
        if self.topics.output_prefix:
            select += ["--output-prefix", self.topics.output_prefix]
        commands = [
            "# The affected records. Run it with the worker's settings.",
            shlex.join([*select, "--episode", episode, "--out", "rows.csv"]),
        ]
        if "change" in counts:
            training = shlex.join([*select, "--training-set", "--out", "train.csv"])
            commands += ["# The rows to retrain on.", training]
        runbook = self.runbook_url and self.runbook_url + gravest.anchor
        lines = [*lines, gravest.meaning] if len(kinds) == 1 else lines
        return Message(events, title + self.topics.topic, lines, commands, runbook)


def inert(text: str, longest: int) -> str:
    """Users' text on one line, cut in the middle, and with no mention or link for any receiver."""
    text = printable(text if len(text) <= 2 * longest else text[:longest] + text[-longest:])
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2) + 1 :]}"
    return _ACTIVE.sub(_WORD_JOINER, text)


def _episode(event: Event) -> str:
    return inert(event.episode, 80)


def _in_full(event: Event) -> Iterator[str]:
    facts = {
        "Where": event.rule and inert(event.rule.text, 400),
        "Traffic": event.share is not None and f"{percent(event.share)} is inside the region",
        "Harm": harm(event),
        "Your model": _users_harm(event),
        "Began": f"about {_moment(event, event.onset_time, event.onset)}",
        "Confirmed": f"by the records up to {_moment(event, event.time, event.position)}",
        "Stream": inert(event.stream, 80),
        "Episode": _episode(event),
        "Follows the input fault": event.follows and inert(event.follows, 80),
    }
    return (f"{name}: {fact}" for name, fact in facts.items() if fact)


def _in_brief(event: Event) -> str:
    facts = [
        f"{_KINDS[kind_of(event)].name} since {_moment(event, event.onset_time, event.onset)}",
        inert(event.rule.text, 160) if event.rule else "",
        harm(event),
    ]
    return f"• {inert(event.stream, 40)} [{_episode(event)}]: {'; '.join(filter(None, facts))}"


def _moment(event: Event, time: int | None, position: int) -> str:
    row = "row" if event.basis == "learnt" else "record"
    return when(-1 if time is None else time) or f"{row} {position:,}"


def _users_harm(event: Event) -> str:
    if event.user_metrics and event.user_metrics.text:
        return inert(event.user_metrics.text.removeprefix("your model "), 300)
    if event.user_mae is not None and event.user_mae_before is not None:
        now, was = amounts(event.user_mae, event.user_mae_before)
        return f"off by {now} on average in the region, against {was} before"
    if event.user_accuracy is not None:
        return f"right on {percent(event.user_accuracy)} of the region"
    return ""
