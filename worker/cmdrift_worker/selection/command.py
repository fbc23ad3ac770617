"""The steps of `cmdrift select`: find the regions, survey the records, refit, and write."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from rich.console import Console

from cmdrift.features.values import quoted
from cmdrift.region_filter import RegionFilter
from cmdrift.selection.catalog import Catalog
from cmdrift.selection.errors import SelectionError, UnknownOnset, UnknownStreams
from cmdrift.selection.selector import Marks, Selector
from cmdrift.state.codec import StateError
from cmdrift.stream.records import Records
from cmdrift_worker.console import compile_notice, progress_bar, say, say_notes
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.decode.scratch import keeping_on_disk
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.replay.ranges import label_spans, resolve
from cmdrift_worker.replay.replayed_input import ReplayedInput
from cmdrift_worker.selection import wording
from cmdrift_worker.selection.history import History
from cmdrift_worker.selection.inputs import FileInput, Input, TopicInput, for_reading
from cmdrift_worker.selection.labels import LabelStore
from cmdrift_worker.selection.outputs import Output, file_output, topic_output
from cmdrift_worker.selection.regions import regions_in_folder, regions_in_topic
from cmdrift_worker.selection.request import Request
from cmdrift_worker.selection.rows import output_rows
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.options import Chosen, build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.replay import Selection
from cmdrift_worker.settings.topics import OUTPUTS, Topics, TopicSettings
from cmdrift_worker.text import counted, printable


def select(request: Request) -> None:
    console, status = Console(), Console(stderr=True)
    replayed = ReplayedInput.load(request.regions) if request.regions else ReplayedInput()
    with _explained(), keeping_on_disk("the labels"), ExitStack() as stack:
        catalog, told = _catalog(request)
        regions = catalog.filters()
        streams = {regions[0].region.stream} if request.episode else set(request.streams)
        regions = [each for each in regions if each.region.stream in streams or not streams]
        stream_by, needs_score = _stream_by(request, regions, told), any(r.scores for r in regions)
        chosen = request.settings(replayed, catalog, needs_score, stream_by)
        settings = build(Settings, chosen)
        output = _output(request, chosen, stack)
        source = _input(request, chosen, for_reading(settings), stack)
        compile_notice(status)
        show = stack.enter_context(progress_bar(status, source.name))
        store = stack.enter_context(closing(LabelStore()))
        history = History(source, settings.join, store, replayed.rows, streams, show)
        notes = _add_labels(history, request.labels_file(replayed), chosen, settings)
        survey = history.survey(regions)
        if request.file and stream_by in ("partition", "key") and not survey.has_streams:
            notes.append(
                f"The workers have a stream for each {stream_by}, and all of this file was taken "
                "for stream 0. If it holds others, name them with --stream-column."
            )
        _check_records(history, request.is_training_set)
        is_same_clock, onset = request.is_same_clock(replayed, chosen), request.given_onset()
        selector = Selector(
            regions, survey, request.episode, is_same_clock, history.trusts_ids, onset
        )
        if request.is_training_set:
            selector.check_changes()
        if request.refits and history.wait.has_labels:
            selector.refit(history.labelled())
        write = _write_training_set if request.is_training_set else _write_region
        written = write(history, selector, output)
    say_notes(console, list(dict.fromkeys(source.notes + notes)))
    target = request.out or f"topic {request.out_topic}"
    for line in wording.outcome(history, selector, written, request.is_training_set, str(target)):
        say(console, printable(line))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UnknownOnset as error:
        cure = "Name the records' --time or --id, or give one --episode and its --onset."
        raise UserError(f"{_sentence(error)} {cure}") from error
    except UnknownStreams as error:
        cure = "Name the records' streams with --stream-column, or for a topic --stream-by."
        raise UserError(f"Episode {error}. {cure}") from error
    except SelectionError as error:
        raise UserError(_sentence(error)) from error
    except StateError as error:
        raise UserError(f"Cannot use a region: {error}.") from error


def _sentence(error: Exception) -> str:
    text = str(error)
    return f"{text[0].upper()}{text[1:]}."


def _catalog(request: Request) -> tuple[Catalog, dict[str, str]]:
    """Also the workers' `stream_by`, for each episode whose regions tell it."""
    catalog, told = Catalog(request.episode), {}
    if request.regions:
        for region in regions_in_folder(request.regions):
            catalog.add(region)
    else:
        topic = build(Topics, request.chosen).output("regions")
        for region, stream_by in regions_in_topic(build(Connection, request.chosen), topic):
            catalog.add(region)
            if stream_by:
                told[region.episode] = stream_by
    return catalog, told


def _stream_by(request: Request, regions: list[RegionFilter], told: dict[str, str]) -> str | None:
    """That of the workers which found the episodes to apply, unless the user names one."""
    episodes = [request.episode] if request.episode else [each.region.episode for each in regions]
    kinds = sorted({told[name] for name in episodes if name in told})
    if not kinds or "stream_by" in request.chosen:
        return None
    if len(kinds) > 1:
        raise UserError(
            f"Some changes were found under --stream-by {kinds[0]}, and others under {kinds[1]}. "
            "Give one --episode, or the --regions of a replay."
        )
    return kinds[0]


def _output(request: Request, chosen: Chosen, stack: ExitStack) -> Output:
    if request.out:
        columns = ["id"] if request.is_training_set else ["id", "onset"]
        return stack.enter_context(file_output(request.out, columns))
    name: str = build(Topics, {"topic": request.out_topic}).topic
    is_ours = name.endswith((*(f".{kind}" for kind in OUTPUTS.values()), "-changelog", "-relay"))
    if is_ours or name in (chosen.get("topic"), chosen.get("labels_topic")):
        raise UserError(f"{name} is a worker's input or output; choose another --out-topic.")
    connection, new_topics = build(Connection, chosen), build(TopicSettings, chosen)
    return stack.enter_context(topic_output(connection, name, new_topics))


def _input(request: Request, chosen: Chosen, settings: Settings, stack: ExitStack) -> Input:
    if request.file:
        file = FileInput(request.file, settings, build(FileSettings, chosen), stack)
        # Another file may lack the replay's time or ID, and one of them is enough.
        unset = {n: v for n, v in (("time", None), ("id", "id")) if n not in request.chosen}
        file.open([*({name: value} for name, value in unset.items()), unset])
        return file
    connection, name = build(Connection, chosen), build(Topics, chosen).topic
    with cluster.kafka_errors():
        found = resolve(cluster.connect(connection), name, request.selection)
    topic = TopicInput(connection, name, found.spans, settings)
    topic.notes += found.notes
    return topic


def _add_labels(
    history: History, path: str | None, chosen: Chosen, settings: Settings
) -> list[str]:
    """Gives notes. All of a labels' topic is read, since labels follow long after the range."""
    if path:
        with open_file(path, settings, build(FileSettings, chosen).for_labels()) as labels:
            name, unreadable = labels.name, history.add_labels(labels.chunks())
    elif settings.records.labels_topic:
        name, connection = settings.records.labels_topic, build(Connection, chosen)
        with cluster.kafka_errors():
            spans = label_spans(cluster.connect(connection), name, Selection())
        unreadable = history.add_labels(TopicInput(connection, name, spans, settings).labels())
    else:
        return []
    skipped = f", but {counted(unreadable, 'label')} could not be read" * bool(unreadable)
    return [f"The labels are those of {name}{skipped}."]


def _check_records(history: History, needs_labels: bool) -> None:
    source, unreadable = history.source, history.unreadable
    if history.counts["read"] == unreadable.count:
        first = f" that can be read. The first is {unreadable.first}" * bool(unreadable.count)
        raise UserError(f"There is no record in {source.name}{first}.")
    if needs_labels and not history.wait.has_labels:
        raise UserError(
            f"No record of {source.name} has a label in "
            f"{quoted(source.settings.records.label or 'label')}. "
            "Set --label, or give --labels or --labels-topic."
        )


def _write_region(history: History, selector: Selector, output: Output) -> Counter[str]:
    written: Counter[str] = Counter()
    for records, _ in history.chunks():
        marks = selector.inside(records)
        _note_problems(history, records, marks)
        inside, sides = records.take(np.flatnonzero(marks.chosen).tolist()), marks.sides()
        output.write(output_rows(history.source, inside, sides, output.is_flat))
        written.update(sides)
    return written


def _write_training_set(history: History, selector: Selector, output: Output) -> Counter[str]:
    written: Counter[str] = Counter()
    for records in history.labelled():
        marks = selector.stale(records)
        _note_problems(history, records, marks)
        kept = records.without({*np.flatnonzero(marks.chosen).tolist(), *marks.problems})
        output.write(output_rows(history.source, kept, None, output.is_flat))
        written["rows"] += len(kept.ids)
        history.counts["stale"] += len(records.ids) - len(kept.ids) - len(marks.problems)
    if not written["rows"]:
        raise UserError(f"No row is left for a training set. {wording.left_out(history)}")
    return written


def _note_problems(history: History, records: Records, marks: Marks) -> None:
    for at, problem in sorted(marks.problems.items()):
        history.unreadable.add(records.source(at), problem)
