"""What `cmdrift select` says when it is done."""

from collections import Counter
from collections.abc import Iterator

from cmdrift.selection.selector import Episode, Selector
from cmdrift_worker.selection.history import History
from cmdrift_worker.text import counted, when

_MOST_EPISODES = 10
_LEFT_OUT = {
    "stale": "stale",
    "waiting": "within label_wait or without a time",
    "unlabelled": "without a label",
    "other streams": "of other streams",
    "labels": "only labels",
    "repeats": "repeats",
}


def outcome(
    history: History, selector: Selector, written: Counter[str], is_training_set: bool, target: str
) -> Iterator[str]:
    yield from map(_described, selector.applied[-_MOST_EPISODES:])
    if (more := len(selector.applied) - _MOST_EPISODES) > 0:
        yield f"... and {counted(more, 'other change')}."
    if not selector.applied:
        yield "No change of these records' streams was confirmed, so no row is stale."
    yield left_out(history)
    if is_training_set:
        yield f"Wrote {counted(written['rows'], 'labelled row')} to {target}."
        return
    sides = f"{written['before']:,} before the onset, and {written['after']:,} after it"
    if written["unknown"]:
        sides += f". The times of {written['unknown']:,} do not tell"
    yield f"Wrote {counted(written.total(), 'record')} to {target}: {sides}."


def left_out(history: History) -> str:
    counts, unreadable = history.counts, history.unreadable
    reasons = [f"{counts[name]:,} {text}" for name, text in _LEFT_OUT.items() if counts[name]]
    if unreadable.count:
        reasons.append(f"{unreadable.count:,} unreadable (the first is {unreadable.first})")
    text = f"Read {counted(counts['read'], 'record')} of {history.source.name}."
    return f"{text} Left out: {', '.join(reasons)}." if reasons else text


def _described(episode: Episode) -> str:
    region, onset = episode.filter.region, episode.onset
    where = "; or ".join(rule.where for rule in region.rules) or "no rule"
    text = f"Episode {region.episode}{', unconfirmed' * (not region.confirmed)}: {where}."
    if episode.refitted_on:
        text += f" Its edges were refitted on {counted(episode.refitted_on, 'labelled row')}."
    if onset.time is None:
        return f"{text} Its onset is placed by the records' order."
    return f"{text} Its onset is at {when(onset.time)}."
