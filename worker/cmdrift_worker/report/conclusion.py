"""The report's opening lines: whether the concept changed, in plain words."""

from collections import Counter
from typing import NamedTuple

from cmdrift.inputs.baseline import FIRST_TEST
from cmdrift_worker.report.episodes import Episode, StreamHistory
from cmdrift_worker.report.summary import Summary
from cmdrift_worker.text import counted, when

_MOST_NAMED = 5
_UNKNOWN = "Nothing can be said about drift."
_TOO_FEW = "No stream had the {:,} records, and a field to watch, that the first test needs."
_NO_LABELS = "Without labels only the inputs are watched, so a change of concept can't be seen."
_HARMFUL = (
    "In {} the inputs moved and the model failed on them. Either the labels' meaning moved too, "
    "or the model had too few such rows to learn from. Both call for retraining."
)


class Conclusion(NamedTuple):
    status: str  # "change", "harmful", "calm" or "unknown"
    headline: str
    details: list[str]
    named: list[
        tuple[StreamHistory, Episode]
    ]  # the largest changes and harmful extensions, in order


def conclude(summary: Summary, histories: list[StreamHistory], is_unlabelled: bool) -> Conclusion:
    """A fault of the inputs leads, unless the labels tell of something worse."""
    found, faults = _from_labels(summary, histories), summary.input_faults
    if is_unlabelled and summary.read:
        found = Conclusion("unknown", _UNKNOWN, [_TOO_FEW.format(FIRST_TEST)], [])
    if found.status == "unknown" and (summary.is_watched or faults):
        found = Conclusion("calm", "No fault of the inputs was found.", [_NO_LABELS], [])
    elif faults and found.status == "calm":
        found.details.insert(0, "No change of concept was confirmed.")
    if faults and found.status == "calm":
        return found._replace(
            status="unconfirmed", headline=f"The inputs changed {_times(faults)}."
        )
    if faults:
        found.details.append(f"The inputs changed {_times(faults)} as they arrived.")
    return found


def _from_labels(summary: Summary, histories: list[StreamHistory]) -> Conclusion:
    episodes = [(history, episode) for history in histories for episode in history.episodes]
    changes = [pair for pair in episodes if pair[1].is_real_change]
    harmful = [pair for pair in episodes if pair[1].is_harmful_extension]
    details = _other_episodes(episodes, sum(history.trace.rows for history in histories))
    if not summary.scored:
        return Conclusion("unknown", *_why_unknown(summary), [])
    named = sorted(changes + harmful, key=lambda pair: pair[1].weight, reverse=True)[:_MOST_NAMED]
    named.sort(key=lambda pair: (pair[1].onset.timestamp, pair[1].onset.row))
    if harmful:
        details.insert(0, _HARMFUL.format(counted(len(harmful), "episode")))
    if harmful and not changes:
        headline = f"The model failed {_times(len(harmful))}, and the cause can't be told."
        return Conclusion("harmful", headline, details + _unused_records(summary), named)
    if not changes:
        headline = "No change of concept was confirmed." if episodes else "No drift was found."
        return Conclusion("calm", headline, details + _unused_records(summary), [])
    headline = f"The concept changed {_times(len(changes))}"
    if len(histories) > 1:
        changed = sum(bool(history.changes) for history in histories)
        headline += f", in {changed:,} of {len(histories):,} streams"
    return Conclusion("change", f"{headline}.", details + _unused_records(summary), named)


def began(episode: Episode) -> str:
    if episode.alarm is None:
        return "Before the range"
    time = when(episode.onset.timestamp)
    return (
        f"Around {time} (row {episode.onset.row:,})"
        if time
        else f"Around row {episode.onset.row:,}"
    )


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _why_unknown(summary: Summary) -> tuple[str, list[str]]:
    if not summary.read:
        return "There are no records in this range.", []
    return _UNKNOWN, [
        "No stream had enough labelled rows to end its warm-up.",
        *_unused_records(summary),
    ]


def _other_episodes(episodes: list[tuple[StreamHistory, Episode]], rows: int) -> list[str]:
    sentences = []
    alarms = Counter(e.closed is None for _, e in episodes if e.verdict == "unconfirmed")
    if dismissed := alarms[False]:
        sentences.append(f"Later rows did not bear out {counted(dismissed, 'alarm')}.")
    if undecided := alarms[True]:
        sentences.append(f"{counted(undecided, 'alarm')} came too near the end to be judged.")
    lengths = [
        (episode.closed or history.trace.end.row) - max(episode.noticed, history.trace.first.row)
        for history, episode in episodes
        if episode.verdict == "extension"
    ]
    if lengths:
        other = "other " * any(e.is_harmful_extension for _, e in episodes) + "episode"
        share = sum(lengths) / rows
        extent = f", open for {share:.0%} of the rows," * (share > 0.2)
        sentences.append(
            f"In {counted(len(lengths), other)}{extent} the inputs moved, with no sign that "
            "the labels' meaning did."
        )
    return sentences


def _unused_records(summary: Summary) -> list[str]:
    """Say so when the answer rests on only some of the records."""
    sentences = []
    if (unused := summary.dead_lettered + summary.waiting) * 20 >= summary.read:
        sentences.append(
            f"{unused / summary.read:.0%} of the records could not be learnt: "
            f"{summary.dead_lettered:,} were dead-lettered and {summary.waiting:,} have no label."
        )
    if summary.repeats * 20 >= summary.read:
        share = summary.repeats / summary.read
        sentences.append(f"{share:.0%} of the records were exact repeats, and were not learnt.")
    return sentences
