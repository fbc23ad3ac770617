"""The report's opening lines: whether the concept changed, in plain words."""

from collections import Counter
from typing import NamedTuple

from cmdrift_worker.report.episodes import Episode, StreamHistory
from cmdrift_worker.report.summary import Summary
from cmdrift_worker.text import counted, when

_MOST_NAMED = 5


class Conclusion(NamedTuple):
    status: str  # "change", "calm" or "unknown"
    headline: str
    details: list[str]
    named: list[tuple[StreamHistory, Episode]]  # the largest changes, in order


def conclude(summary: Summary, histories: list[StreamHistory]) -> Conclusion:
    episodes = [(history, episode) for history in histories for episode in history.episodes]
    changes = [pair for pair in episodes if pair[1].is_real_change]
    details = _other_episodes(episodes, sum(history.trace.rows for history in histories))
    if not summary.scored:
        return Conclusion("unknown", *_why_unknown(summary), [])
    if not changes:
        headline = "No change of concept was confirmed." if episodes else "No drift was found."
        return Conclusion("calm", headline, details + _unused_records(summary), [])
    times = {1: "once", 2: "twice"}.get(len(changes), f"{len(changes):,} times")
    headline = f"The concept changed {times}"
    if len(histories) > 1:
        changed = sum(bool(history.changes) for history in histories)
        headline += f", in {changed:,} of {len(histories):,} streams"
    named = sorted(changes, key=lambda pair: pair[1].weight, reverse=True)[:_MOST_NAMED]
    named.sort(key=lambda pair: (pair[1].onset.timestamp, pair[1].onset.row))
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


def _why_unknown(summary: Summary) -> tuple[str, list[str]]:
    if not summary.read:
        return "There are no records in this range.", []
    return "Nothing can be said about drift.", [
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
        if episode.kind == "extension"
    ]
    if lengths:
        share = sum(lengths) / rows
        extent = f", open for {share:.0%} of the rows," * (share > 0.2)
        sentences.append(
            f"In {counted(len(lengths), 'episode')}{extent} the inputs moved, with no sign that "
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
