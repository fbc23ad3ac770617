"""Writes report.html: one file with no scripts, that asks the network for nothing."""

import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from cmdrift.features.infer import describe
from cmdrift.regression.amounts import amounts, rmse_and_mae
from cmdrift.results import Region
from cmdrift_worker.report import scatter, score_chart, timeline
from cmdrift_worker.report.comparison import Comparison, how_soon
from cmdrift_worker.report.conclusion import began, conclude
from cmdrift_worker.report.episodes import Episode, StreamHistory, ids_table
from cmdrift_worker.report.input_faults import InputFault
from cmdrift_worker.report.recorder import MOST_DETAILS, MOST_EXAMPLES
from cmdrift_worker.report.summary import VariantResult
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.text import counted, printable, when

# Bytes for each part that grows with the input. What does not fit is left to the other files.
_ID_BYTES, _CARD_BYTES, _STREAM_BYTES = 1_200_000, 1_500_000, 6_300_000
_FAULT_ID_BYTES = 400_000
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
    path: Path, results: list[VariantResult], notes: list[str], comparison: list[Comparison]
) -> None:
    """About the first result, with the others beside it."""
    result, *others = results
    histories = sorted(
        result.histories,
        key=lambda s: (-len(s.changes), -len(s.harmful_extensions), -len(s.episodes)),
    )
    cards = _cards(histories)
    sections = _sections(result, histories, others, cards)
    shown = {each.id for history in histories[: len(sections)] for each in history.episodes}
    examples = [letter for each in result.recordings for letter in each.examples]
    causes = sorted(result.summary.dead_letter_causes.items(), key=lambda item: -item[1])
    notices = [notice for notice in result.summary.notices if notice.level != "info"]
    is_unlabelled = result.settings.fields.task == "unlabelled"
    page = (
        _templates()
        .get_template("page.html")
        .render(
            summary=result.summary,
            notes=notes,
            conclusion=conclude(result.summary, histories, is_unlabelled),
            is_unlabelled=is_unlabelled,
            faults=_faults(result),
            histories=histories,
            sections=sections,
            linkable=shown & cards.keys(),
            comparison=comparison,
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


def _cards(histories: list[StreamHistory]) -> dict[str, Markup]:
    """By episode, for the weightiest."""
    detailed = [(e, e.detail) for history in histories for e in history.episodes if e.detail]
    detailed.sort(key=lambda pair: pair[0].weight, reverse=True)
    cards, room, room_for_ids = {}, _Budget(_CARD_BYTES), _Budget(_ID_BYTES)
    for episode, detail in detailed[:MOST_DETAILS]:
        picture = _macro("picture")(scatter.scatter(detail.windows), detail.windows.spans)
        if room.admits(_macro("card")(episode, detail.region, picture, "")):
            link = _download(detail.region)
            link = link if room_for_ids.admits(link) else ""
            cards[episode.id] = _macro("card")(episode, detail.region, picture, link)
    return cards


def _faults(result: VariantResult) -> list[tuple[InputFault, str]]:
    """The first faults of the inputs, by preference confirmed, each with its IDs if they fit."""
    faults, room = result.faults, _Budget(_FAULT_ID_BYTES)
    shown = {id(each) for each in sorted(faults, key=lambda f: not f.last.confirmed)[:MOST_DETAILS]}
    links = ((each, _download(each.region)) for each in faults if id(each) in shown)
    return [
        (each, link * bool(each.region.current_ids and room.admits(link))) for each, link in links
    ]


def _download(region: Region) -> str:
    table = base64.b64encode(ids_table(region).encode())
    return f"data:text/csv;charset=utf-8;base64,{table.decode()}"


def _sections(
    result: VariantResult,
    histories: list[StreamHistory],
    others: list[VariantResult],
    cards: dict[str, Markup],
) -> list[Markup]:
    """One for each of the first histories, as many as there is room for."""
    points = min(max(_POINTS // max(len(histories), 1), 30), 400)
    most_rows = min(max(_EPISODE_ROWS // max(len(histories), 1), 3), 300)
    summaries = {(each.partition, each.stream): each for each in result.summary.streams}
    variants = [
        (o.name, {history.key: history.episodes for history in o.histories}) for o in others
    ]
    sections: list[Markup] = []
    room = _Budget(_STREAM_BYTES + sum(len(card.encode()) for card in cards.values()))
    for history in histories:
        lanes = [(name, found.get(history.key, [])) for name, found in variants]
        listed = _listed(history.episodes, cards, most_rows)
        summary = summaries.get((history.partition, history.stream))
        section = _macro("stream")(
            history,
            timeline.timeline(history, lanes, points),
            listed,
            cards,
            describe(summary.schema if summary else []),
            summary,
            is_alone=len(histories) == 1,
            is_open=not sections or (len(histories) <= 4 and bool(history.episodes)),
        )
        if not room.admits(section):
            break
        sections.append(section)
    return sections


def _listed(episodes: list[Episode], cards: dict[str, Markup], most: int) -> list[Episode]:
    """All that have a card, and the weightiest of the rest."""
    weightiest = sorted(episodes, key=lambda episode: episode.weight, reverse=True)[:most]
    kept = {episode.id for episode in weightiest}
    return [episode for episode in episodes if episode.id in kept or episode.id in cards]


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
        began=began,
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
