"""The answer, in plain words."""

from collections import Counter
from typing import NamedTuple

from worker.replay.summary import Summary
from worker.report.episodes import Episode, Story
from worker.text import counted, when

_MOST_NAMED = 5


class Answer(NamedTuple):
    mood: str  # "change", "calm" or "unknown"
    headline: str
    details: list[str]
    named: list[tuple[Story, Episode]]  # the largest changes, in order


def answer(summary: Summary, stories: list[Story]) -> Answer:
    episodes = [(story, episode) for story in stories for episode in story.episodes]
    changes = [pair for pair in episodes if pair[1].is_real_change]
    details = _other_episodes(episodes, sum(story.trace.rows for story in stories))
    if not summary.scored:
        return Answer("unknown", *_why_unknown(summary), [])
    if not changes:
        headline = "No change of concept was confirmed." if episodes else "No drift was found."
        return Answer("calm", headline, details + _blind_spots(summary), [])
    times = {1: "once", 2: "twice"}.get(len(changes), f"{len(changes):,} times")
    headline = f"The concept changed {times}"
    if len(stories) > 1:
        headline += (
            f", in {sum(bool(story.changes) for story in stories):,} of {len(stories):,} streams"
        )
    named = sorted(changes, key=lambda pair: pair[1].weight, reverse=True)[:_MOST_NAMED]
    named.sort(key=lambda pair: (pair[1].onset.timestamp, pair[1].onset.row))
    return Answer("change", f"{headline}.", details + _blind_spots(summary), named)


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
        *_blind_spots(summary),
    ]


def _other_episodes(episodes: list[tuple[Story, Episode]], rows: int) -> list[str]:
    sentences = []
    alarms = Counter(e.closed is None for _, e in episodes if e.verdict == "unconfirmed")
    if dismissed := alarms[False]:
        sentences.append(f"Later rows did not bear out {counted(dismissed, 'alarm')}.")
    if undecided := alarms[True]:
        sentences.append(f"{counted(undecided, 'alarm')} came too near the end to be judged.")
    lengths = [
        (episode.closed or story.trace.end.row) - max(episode.noticed, story.trace.first.row)
        for story, episode in episodes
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


def _blind_spots(summary: Summary) -> list[str]:
    """Say so when the answer rests on only some of the records."""
    unused = summary.dead_lettered + summary.waiting
    if unused * 20 < summary.read:
        return []
    return [
        f"{unused / summary.read:.0%} of the records could not be learnt: "
        f"{summary.dead_lettered:,} were dead-lettered and {summary.waiting:,} have no label."
    ]
