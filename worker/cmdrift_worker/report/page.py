"""Writes report.html: one file with no scripts, that asks the network for nothing."""

import base64
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from cmdrift.features.infer import describe
from cmdrift.regression.amounts import amounts, rmse_and_mae
from cmdrift.results import Region
from cmdrift_worker.report import scatter, score_chart, timeline, wording
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.report.comparison import Comparison, how_soon
from cmdrift_worker.report.conclusion import next_steps, streams_of
from cmdrift_worker.report.episodes import Episode, StreamHistory, ids_table, most_affected_first
from cmdrift_worker.report.recorder import MOST_DETAILS, MOST_EXAMPLES
from cmdrift_worker.report.summary import VariantResult
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.text import counted, printable, when

# Bytes for each part that grows with the input. What does not fit is left to the other files.
# The streams' share includes the IDs and the pictures.
_ID_BYTES, _PICTURE_BYTES, _STREAM_BYTES = 1_200_000, 1_500_000, 9_400_000
_POINTS, _EPISODE_ROWS = 20_000, 2000  # shared among the streams
_MOST_NOTICES = 30


class _Budget:
    def __init__(self, size: int) -> None:
        self._left = size

    def admits(self, text: str) -> bool:
        if fits := (size := len(text.encode())) <= self._left:
            self._left -= size
        return fits


def write_report(
    path: Path,
    results: list[VariantResult],
    index: int,
    notes: list[str],
    comparison: list[Comparison],
    commands: SelectCommands | None,
) -> None:
    """About one of the results. The first has the others beside it."""
    result, others = results[index], [] if index else results[1:]
    histories, parts = most_affected_first(result.histories), _parts(result.episodes)
    faults = _listed(result.faults, parts, MOST_DETAILS, result.conclusion.episodes)
    sections, listed = _sections(result, histories, others, parts, commands)
    examples = [letter for each in result.recordings for letter in each.examples]
    causes = sorted(result.summary.dead_letter_causes.items(), key=lambda item: -item[1])
    notices = [notice for notice in result.summary.notices if notice.level != "info"]
    page = (
        _templates()
        .get_template("page.html")
        .render(
            summary=result.summary,
            notes=notes,
            conclusion=result.conclusion,
            named=result.findings,
            steps=next_steps(result, commands),
            commands=commands,
            is_unlabelled=result.settings.fields.task == "unlabelled",
            faults=faults,
            untold_faults=len(result.faults) - len(faults),
            parts=parts,
            sections=sections,
            untold_streams=result.summary.stream_count
            - len({history.key[:2] for history in histories[: len(sections)]}),
            linkable={episode.id for episode in listed + faults},
            comparison=comparison,
            index=index,
            dead_letters=[
                (cause, count, [each for each in examples if each.cause == cause][:MOST_EXAMPLES])
                for cause, count in causes
            ],
            notices=notices[:_MOST_NOTICES],
            untold_notices=len(notices[_MOST_NOTICES:]),
            settings=result.settings.state_settings(),
            defaults=build(Settings, {}).state_settings(),
        )
    )
    path.write_text(page, encoding="utf-8")


def _parts(episodes: list[Episode]) -> dict[str, Markup]:
    """The bulky part of a card, for the weightiest episodes: the picture and the IDs."""
    detailed = [(episode, episode.detail) for episode in episodes if episode.detail]
    detailed.sort(key=lambda pair: pair[0].weight, reverse=True)
    parts, room, room_for_ids = {}, _Budget(_PICTURE_BYTES), _Budget(_ID_BYTES)
    for episode, (region, windows) in detailed[:MOST_DETAILS]:
        picture = _macro("picture")(scatter.scatter(windows), windows.spans) if windows else ""
        if room.admits(_macro("evidence")(region, picture, "")):
            link = _download(region)
            parts[episode.id] = _macro("evidence")(
                region, picture, link * room_for_ids.admits(link)
            )
    return parts


def _download(region: Region) -> str:
    table = base64.b64encode(ids_table(region).encode())
    return f"data:text/csv;charset=utf-8;base64,{table.decode()}"


def _sections(
    result: VariantResult,
    histories: list[StreamHistory],
    others: list[VariantResult],
    parts: dict[str, Markup],
    commands: SelectCommands | None,
) -> tuple[list[Markup], list[Episode]]:
    """One for each of the first histories, as many as there is room for, and their episodes."""
    points = min(max(_POINTS // max(len(histories), 1), 30), 400)
    drifted = sum(bool(history.episodes) for history in histories)
    most_rows = min(max(_EPISODE_ROWS // max(drifted, 1), 2), _EPISODE_ROWS // 3)
    summaries = {(each.partition, each.stream): each for each in result.summary.streams}
    variants = [
        (o.name, {history.key: history.episodes for history in o.histories}) for o in others
    ]
    sections: list[Markup] = []
    shown: list[Episode] = []
    room = _Budget(_STREAM_BYTES - sum(len(parts.get(e.id, "").encode()) for e in result.faults))
    for history, title in zip(histories, _titles(histories), strict=True):
        lanes = [(name, found.get(history.key, [])) for name, found in variants]
        listed = _listed(history.episodes, parts, most_rows, result.conclusion.episodes)
        summary = summaries.get((history.partition, history.stream))
        section = _macro("stream")(
            history,
            title if result.summary.stream_count > 1 or len(histories) > 1 else None,
            timeline.timeline(history, listed, lanes, points),
            listed,
            parts,
            commands,
            describe(summary.schema if summary else []),
            summary,
            is_open=not sections or (len(histories) <= 4 and bool(history.episodes)),
        )
        if not room.admits(section):
            break
        sections.append(section)
        shown += listed
    return sections, shown


def _titles(histories: list[StreamHistory]) -> list[str]:
    """A name may be in several partitions, or return after an eviction."""
    starts, titles = Counter[tuple[int, str]](), {}
    partitions = Counter(name for _, name in {history.key[:2] for history in histories})
    for partition, name, offset in sorted(history.key for history in histories):
        starts[partition, name] += 1
        title = name + f", partition {partition}" * (partitions[name] > 1)
        is_first = (start := starts[partition, name]) == 1
        titles[partition, name, offset] = title if is_first else f"{title}, start {start}"
    return [titles[history.key] for history in histories]


def _listed(
    episodes: list[Episode], parts: dict[str, Markup], most: int, named: list[str]
) -> list[Episode]:
    """All that have a picture or are named, and the weightiest of the rest."""
    weightiest = sorted(episodes, key=lambda episode: episode.weight, reverse=True)[:most]
    kept = {*named, *(episode.id for episode in weightiest)}
    return [episode for episode in episodes if episode.id in kept or episode.id in parts]


def _macro(name: str) -> Callable[..., Markup]:
    macro: Callable[..., Markup] = getattr(_templates().get_template("parts.html").module, name)
    return macro


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cmdrift_worker.report"),
        autoescape=True,
        auto_reload=False,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        number="{:,}".format,
        percent=_percent,
        balanced=_balanced,
        amount=lambda number: amounts(number)[0],
        counted=counted,
        when=when,
        how_soon=how_soon,
    )
    environment.globals.update(
        timeline=timeline,
        scatter=scatter,
        score_chart=score_chart,
        wording=wording,
        streams_of=streams_of,
        errors=rmse_and_mae,
    )
    return environment


def _visible(value: Any) -> Any:
    """Control characters in users' text could reorder or hide what stands around it."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _balanced(share: float | None, digits: int = 0) -> str:
    return "" if share is None else f"({share:.{digits}%} balanced)"


def _percent(share: float | None, digits: int = 0) -> str:
    return "n/a" if share is None else f"{share:.{digits}%}"
