"""An episode in words, for the page and the terminal alike. What happened is its rules' to tell."""

import math

from cmdrift.inputs.watch import LONGEST
from cmdrift.results import Event
from cmdrift_worker.report.episodes import Episode
from cmdrift_worker.text import counted, harm, percent, when


def unit(event: Event) -> str:
    """What its positions count."""
    return "row" if event.basis == "learnt" else "record"


def place(position: int, time: int | None, noun: str) -> str:
    """
    >>> place(1200, 1_700_000_000_000, "row"), place(1200, None, "row")
    ('2023-11-14 22:13:20 UTC (row 1,200)', 'row 1,200')
    """
    moment = "" if time is None else when(time)
    return f"{moment} ({noun} {position:,})" if moment else f"{noun} {position:,}"


def name(episode: Episode, with_stream: bool) -> str:
    noun = "unconfirmed alarm" if episode.verdict == "unconfirmed" else episode.verdict
    return f"{noun} {episode.number}" + f" in stream {episode.first.stream}" * with_stream


def onset(episode: Episode) -> str:
    return place(episode.onset, episode.first.onset_time, unit(episode.first))


def began(episode: Episode) -> str:
    return f"Around {onset(episode)}" if episode.alarm else "Before the range"


def noticed(episode: Episode) -> str:
    """With the time, since a pause may lie between an estimated onset and the true one."""
    if not (alarm := episode.alarm):
        return ""
    moment = "" if alarm.time is None else when(alarm.time)
    delay = counted(alarm.position - episode.onset, unit(alarm))
    return f", noticed {delay} later" + f", in the record of {moment}" * bool(moment)


def status(episode: Episode) -> str:
    last = episode.last
    ending = f"closed at {unit(last)} {last.position:,}"
    if last.basis == "arrivals" and last.position - episode.noticed >= LONGEST:
        ending += " for its length; the fault may go on"
    ending = "still open at the end" if episode.is_open else ending
    return f"{'Confirmed' if last.confirmed else 'Not confirmed'}, {ending}"


def effects(episode: Episode) -> list[str]:
    """Sentences on the region as a whole."""
    last, rules, sentences = episode.last, episode.region.rules, []
    # One rule that fits the region has said most of it.
    is_one_box = len(rules) == 1 and math.isclose(rules[0].traffic, episode.traffic, rel_tol=0.15)
    if last.basis == "learnt":
        sentences.append(_extent(episode, is_one_box))
    if episode.traffic and not (is_one_box and "the model" in rules[0].text):
        sentences.append(harm(last))
    if last.user_metrics and episode.calls_for_action:
        sentences.append(last.user_metrics.text)
    if last.follows:
        sentences.append("it began amid a fault of the inputs, which may be its cause")
    return [f"{text[0].upper()}{text[1:]}." for text in sentences if text]


def _extent(episode: Episode, is_one_box: bool) -> str:
    if not episode.traffic:
        return "no part of the inputs stands out"
    subject = "the region, where any of these rules holds,"
    if not episode.region.rules:
        subject = "the region, which no short rule describes,"
    elif episode.is_curved:
        subject = "the region is curved, so rules only outline it. It"
    share = f"{subject} has {percent(episode.traffic)} of traffic"
    if not episode.calls_for_action:
        return "" if is_one_box else share
    rows = counted(int(float(f"{max(episode.rows, 1):.3g}")), "labelled row")
    rate = "at that rate, the region" if is_one_box else f"{share}. At that rate, it"
    return f"{rate} holds about {rows} from the onset to the end"
