"""Replays a range of a topic into a folder, several partitions at once."""

import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from cmdrift.results import NO_TIME
from cmdrift_worker.console import compile_notice, progress_bar, say
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.output_writer import Targets
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.replay.folder import OutputFolder, writing_to
from cmdrift_worker.replay.parallel import run_all
from cmdrift_worker.replay.partition import NOT_LIVE, Plan, Replayed
from cmdrift_worker.replay.printer import ReplayPrinter
from cmdrift_worker.replay.ranges import Range, Span, label_spans, resolve
from cmdrift_worker.replay.replayed_input import ReplayedInput
from cmdrift_worker.replay.results import SCRATCH, conclude, folder_of, prepare, write_results
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.settings.replay import (
    LEAD_IN_WINDOWS,
    Point,
    ReplaySettings,
    Selection,
    Variant,
    milliseconds,
)
from cmdrift_worker.settings.topics import Topics, TopicSettings
from cmdrift_worker.text import counted, printable, when

_WORTH_PROCESSES = 50_000  # records; fewer take less time than a process takes to start
_MOST_NOTES = 10


class Request(NamedTuple):
    connection: Connection
    topics: Topics
    selection: Selection
    options: ReplaySettings
    new_topics: TopicSettings
    generation: int = 1
    publish_to: Topics | None = None


def replay_topic(request: Request, variants: list[Variant], out: Path) -> None:
    console, status = Console(), Console(stderr=True)
    topic, options = request.topics.topic, request.options
    labels_topic = variants[0].settings.records.labels_topic
    chosen, labels, publish = _look(request, labels_topic)
    is_merged = bool(Topology.of(variants[0].settings, chosen.partitions, len(labels), 1).stages)
    # An empty span has nothing to lead in to. The longest go first, to end together.
    spans = sorted((span for span in chosen.spans if span.size), key=lambda span: -span.size)
    groups = [spans + labels] if is_merged and spans else [[span] for span in spans]
    total = sum(span.size for group in groups for span in group)
    window = max(variant.settings.method.window for variant in variants)
    at_once = options.jobs or 1
    if not options.jobs and len(groups) > 1 and total >= _WORTH_PROCESSES:
        from joblib import cpu_count  # Unlike os.cpu_count, it heeds a container's limit.

        at_once = cpu_count()
    with writing_to(out):
        prepare(out)
        if spans:
            compile_notice(status)
        with tempfile.TemporaryDirectory(dir=out, prefix=SCRATCH) as scratch:
            plan = Plan(
                request.connection,
                topic,
                request.selection.keys,
                variants,
                LEAD_IN_WINDOWS * window if options.lead_in is None else options.lead_in,
                request.generation if chosen.is_whole else NOT_LIVE,
                Path(scratch),
                publish,
                is_merged,
            )
            with progress_bar(console if console.is_terminal else status, topic) as show:
                jobs = [partial(plan.replay, group) for group in groups]
                done = run_all(jobs, at_once, lambda count: show(count / total, count))
            replayed = dict(sorted(zip(map(plan.number, groups), done, strict=True)))
            for index in range(len(variants)):
                _gather(plan, index, replayed, folder_of(out, index))
        warnings = chosen.notes + [note for each in replayed.values() for note in each.notes]
        if len(warnings) > _MOST_NOTES:
            warnings[_MOST_NOTES:] = [f"... and {len(warnings) - _MOST_NOTES:,} more like these."]
        notes = [_describe(request.selection, chosen, sum(each.lead_in for each in done))]
        outcomes = [
            [each.outcomes[at] for each in replayed.values()] for at in range(len(variants))
        ]
        folders = (folder_of(out, index) for index in range(len(variants)))
        ReplayedInput.of_topic(topic, variants[0].settings).save(folders)
        commands = SelectCommands.of_topic(topic, request.connection, variants[0].settings.registry)
        results = write_results(out, topic, notes + warnings, variants, outcomes, commands)
    say(console, printable(notes[0]), "dim")
    for warning in warnings:
        say(console, warning, "yellow")
    printer = ReplayPrinter(console)
    for outcome in outcomes[0]:
        printer.show_input(outcome.recording.notices, outcome.recording.examples)
    conclude(printer, results, out, may_be_empty=True)


def _look(request: Request, labels_topic: str | None) -> tuple[Range, list[Span], Targets]:
    """The offsets as they stand now, and the topics to publish to, if any."""
    target, live = request.publish_to, request.topics
    if target and target.output("models") in (
        live.output("models"),
        Topics(live.topic).output("models"),
    ):
        raise UserError("--publish-to names the live worker's topics; choose another prefix.")
    with cluster.kafka_errors():
        admin = cluster.connect(request.connection)
        chosen = resolve(admin, live.topic, request.selection)
        labels = label_spans(admin, labels_topic, request.selection) if labels_topic else []
        if labels and not chosen.is_whole:
            chosen.notes.append("Labels of records outside the range count as orphan_label.")
        if target is None:
            return chosen, labels, {}
        from cmdrift_worker.kafka.topics import TopicAdmin

        return (
            chosen,
            labels,
            TopicAdmin(request.connection, admin, request.new_topics).provide(target),
        )


def _gather(plan: Plan, variant: int, replayed: dict[int, Replayed], out: Path) -> None:
    """Join the partitions' files. A key that several have keeps the model that saw it last."""
    last_seen: dict[tuple[int, str], int] = {}
    for number, each in replayed.items():
        _, streams, recording, *_ = each.outcomes[variant]
        last_seen |= {(number, stream.stream): NO_TIME for stream in streams}
        last_seen |= {(number, s.stream): s.trace.end.timestamp for s in recording.histories}
    with OutputFolder(out) as folder:
        for number in replayed:
            folder.append(plan.folder(variant, number))
        for number, stream in sorted(last_seen, key=last_seen.__getitem__):
            folder.take_model(plan.folder(variant, number), stream)


def _describe(selection: Selection, chosen: Range, lead_in: int) -> str:
    spans = chosen.spans
    if len(spans) == 1 and spans[0].size:
        where = (
            f"partition {spans[0].partition} (offsets {spans[0].start:,} to {spans[0].stop - 1:,})"
        )
    elif selection.partitions:
        where = f"partitions {', '.join(str(span.partition) for span in spans)}"
    else:
        where = counted(len(spans), "partition")
    if selection.keys:
        where += f", {'keys' if len(selection.keys) > 1 else 'key'} {', '.join(selection.keys)},"
    start, stop = _point(selection.start, "the start"), _point(selection.stop, "the end")
    text = f"Replayed {where} from {start} to {stop}"
    if lead_in:
        text += f", after learning from the {counted(lead_in, 'record')} before"
    return f"{text}."


def _point(point: Point | None, otherwise: str) -> str:
    if isinstance(point, datetime):
        return when(milliseconds(point))
    return otherwise if point is None else f"offset {point:,}"
