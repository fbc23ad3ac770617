"""A pipeline's result as a data frame, and as a summary in text or HTML."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, Literal, NamedTuple, get_args

import narwhals.stable.v2 as nw
from msgspec.structs import astuple, replace

from cmdrift.engine.output import DetectorReading
from cmdrift.features.values import Problem, shown
from cmdrift.regression.amounts import amounts
from cmdrift.regression.errors import Errors, terms_of
from cmdrift.results import Event, Notice
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.scores import score

Table = Literal["events", "rules", "predictions", "rejected", "notices", "readings"]

MOST_SHOWN = 20  # episodes or notices
_OF_REGION = ("episode", "kind", "final", "position")
_OF_RULE = (
    "where",
    "traffic_before",
    "traffic",
    "error_before",
    "error",
    "mean_before",
    "mean",
    "text",
)
_EPISODE_HEADS = ("Onset", "Found", "Kind", "State", "Where")


def to_frame(output: StreamOutput, table: Table, backend: Any) -> Any:
    if table not in get_args(Table):
        raise ValueError(f"table must be one of {', '.join(get_args(Table))}, not {table!r}")
    names, rows = _rows(output, table)
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    data = dict(zip(names, map(_of_one_type, columns), strict=True))
    return nw.from_dict(data, backend=backend).to_native()


def _rows(output: StreamOutput, table: Table) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
    if table == "events":
        texts = (
            replace(
                e, rule=e.rule and e.rule.text, user_metrics=e.user_metrics and e.user_metrics.text
            )
            for e in output.events
        )
        return Event.__struct_fields__, map(astuple, texts)
    if table == "notices":
        return Notice.__struct_fields__, map(astuple, output.notices)
    if table == "readings":
        return DetectorReading._fields, output.readings
    if table == "rejected":
        refused = sorted(output.refused, key=lambda each: each.sources[0].offset)
        return ("id", *Problem._fields), ((each.id, *each.problem) for each in refused)
    if table == "rules":
        return ("region", *_OF_REGION, *_OF_RULE), (
            (region.id, *_values(region, _OF_REGION), *_values(rule, _OF_RULE))
            for region in output.regions
            for rule in region.rules
        )
    runs = (zip(r.offsets, r.ids, r.labels, r.predictions, strict=True) for r in output.runs)
    rows = (row for run in runs for row in run)
    return ("row", "id", "label", "prediction"), sorted(rows, key=lambda row: row[0])


def _values(record: Any, names: tuple[str, ...]) -> list[Any]:
    return [getattr(record, name) for name in names]


def _of_one_type(values: Sequence[Any]) -> list[Any]:
    """Labels and IDs may mix text, numbers and booleans, which a typed column cannot."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        return [None if value is None else shown(value) for value in values]
    return list(values)


class Summary(NamedTuple):
    headline: str
    episodes: list[tuple[str, ...]]
    remarks: list[str]

    @classmethod
    def of(cls, output: StreamOutput, rows: int) -> "Summary":
        events = {event.episode: event for event in output.events}  # each one's latest
        found = {
            event.episode: event.position for event in output.events if event.status == "opened"
        }
        rules = {region.episode: region.rules for region in output.regions}
        episodes: list[tuple[str, ...]] = [
            (
                f"{event.onset:,}",
                f"{found[name]:,}" if name in found else "earlier",
                f"harmful {event.kind}" if event.is_harmful_extension else event.kind,
                _state(event),
                "; ".join(rule.text for rule in rules.get(name, ())),
            )
            for name, event in events.items()
        ]
        parts = [_counted(rows, "row"), _counted(len(events), "episode") + " of drift"]
        total = score(b"".join(run.marks for run in output.runs))
        if total.scored:
            parts.append(f"accuracy {total.correct / total.scored:.1%}")
        if total.user_scored:
            parts.append(f"your model's {total.user_correct / total.user_scored:.1%}")
        errors = Errors.of_totals(terms_of(b"".join(run.error_terms for run in output.runs)).sum(0))
        for name, rmse in (("RMSE", errors.rmse), ("your model's", errors.user_rmse)):
            parts += [] if rmse is None else [f"{name} {amounts(rmse)[0]}"]
        causes = Counter(each.problem.cause for each in output.refused)
        remarks = [
            f"{_counted(count, 'row')} rejected as {cause}." for cause, count in causes.items()
        ]
        remarks += [notice.text for notice in output.notices[:MOST_SHOWN]]
        if len(episodes) > MOST_SHOWN:
            remarks.insert(0, f"These are the last {MOST_SHOWN} episodes; `to_frame()` has all.")
        return cls(", ".join(parts), episodes[-MOST_SHOWN:], remarks)

    def text(self) -> str:
        episodes = (
            f"  Row {onset}: {kind}, {state}, found {'at ' * (found != 'earlier')}{found}. {where}"
            for onset, found, kind, state, where in self.episodes
        )
        lines = self.headline, *episodes, *self.remarks
        # A category must not be able to move the terminal's cursor.
        return "\n".join(
            "".join(c if c.isprintable() else repr(c)[1:-1] for c in line.rstrip())
            for line in lines
        )

    def html(self) -> str:
        rows = [_tagged("th", _EPISODE_HEADS), *(_tagged("td", row) for row in self.episodes)]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        # These classes keep a notebook from reading the text between two $ as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.headline)}</b></p>'
            f"{f'<table>{table}</table>' * bool(self.episodes)}{_tagged('p', self.remarks)}</div>"
        )


def _state(event: Event) -> str:
    state = "confirmed" if event.confirmed else "unconfirmed"
    return state if event.status == "closed" else f"{state} and still open"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in texts)
