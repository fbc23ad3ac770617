"""A few reports, as a reader meets them in Chromium and in Firefox."""

import json
import os
import random
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.kafka.apache import wait_for
from tests.replay import browser, picture, situations
from tests.replay.browser import NARROW, WIDE
from tests.replay.history import Replay, read_csv, run_offered

MARKUP = "<img src=x onerror=alert(1)>"
FEATURE = "</text></svg><script>alert(2)</script>"
LABELS = ['"><b id=bold>{{7*7}}', "=1+1"]
AWKWARD_NAME = "it's  $(a) <b>shop;\n.csv"
LEGIBILITY = Path(__file__).with_name("legibility.js").read_text()


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


def started(name, downloads):
    if reason := browser.unavailable(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return getattr(browser, name)(downloads)


@pytest.fixture(scope="module")
def chromium(downloads):
    with started("chromium", downloads) as driver:
        yield driver


@pytest.fixture(scope="module")
def firefox(downloads):
    with started("firefox", downloads) as driver:
        yield driver


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, replay, width=WIDE, scheme="light"):
        browser.show(self.driver, replay.out / "report.html", width, scheme)
        return self

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def tiles(self):
        return dict(zip(self.texts(".tiles dt"), self.texts(".tiles dd"), strict=True))

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()


@pytest.fixture(params=["chromium", "firefox"])
def page(request):
    return Page(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    path = tmp_path_factory.mktemp("shops") / AWKWARD_NAME
    return Replay.of_frame(situations.shops(), path, "--stream-column", "shop", "--max-streams", 4)


@pytest.fixture(scope="module")
def restless(tmp_path_factory):
    path = tmp_path_factory.mktemp("restless") / "prices.csv"
    return Replay.of_frame(situations.restless(), path, "--compare", "detectors=aadd")


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    return Replay.of_lines(situations.late_labels(), folder, "--score", "score")


@pytest.fixture(scope="module")
def cut_short(tmp_path_factory):
    """It ends 45 rows into a change, before that can be confirmed."""
    path = tmp_path_factory.mktemp("cut-short") / "orders.csv"
    return Replay.of_frame(situations.orders(745, onset=700), path)


@pytest.fixture(scope="module", params=["short streams", "dead letters"])
def too_few(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("too-few") / "orders.csv"
    if request.param == "short streams":
        parts = [situations.orders(180, 110, seed=shop).assign(shop=shop) for shop in range(10)]
        return Replay.of_frame(pd.concat(parts), path, "--stream-column", "shop")
    good = situations.orders(480).to_json(orient="records", lines=True).encode().splitlines()
    return Replay.of_lines(good + [b"{%d" % number for number in range(1520)], path.parent)


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """Two streams, with markup or a formula wherever a user's text can go."""
    rng, lines = random.Random(0), []
    for row in range(2400):
        x = rng.random()
        record = {
            "id": f"=A{row}&{MARKUP}",
            "site": [MARKUP, "\u202eplain"][row % 2],
            "features": {FEATURE: x, "colour": rng.choice([MARKUP, "red"])},
            "label": LABELS[(x > 0.5) ^ (row > 1200)],
            "prediction": LABELS[x > 0.5],
        }
        lines.append(json.dumps(record).encode())
    lines[500:500] = [f"{MARKUP}{count}".encode() for count in range(5)]
    lines.append(json.dumps(record | {"features": {FEATURE: MARKUP}}).encode())
    flags = "--stream-column", "site", "--compare", f"drop='{MARKUP}'"
    return Replay.of_lines(lines, tmp_path_factory.mktemp("marked-up"), *flags)


def test_the_checks_see_errors_requests_and_illegible_text(chromium, tmp_path):
    (path := tmp_path / "page.html").write_text(
        '<img src="absent.png"><svg viewBox="0 0 900 90" width="300"><path d="M x"/><text y="9">a'
        '</text></svg><p style="width:1px;overflow-wrap:anywhere">letters</p>'
        '<p style="color:#ddd">b'
        '<div class="chart" style="margin-left:2000px"><svg><text>c</text><text>d</text></svg>'
    )
    errors, requests = browser.visit(chromium, path)
    assert any("path" in error["message"] for error in errors)
    assert requests == {(tmp_path / "absent.png").as_uri()}
    faults = {fault.split(":")[0] for fault in chromium.execute_script(LEGIBILITY)["faults"]}
    assert faults == {"sideways", "tiny", "squeezed", "cut", "faint", "overlapping"}


def test_reports_ask_for_nothing_and_raise_no_error(chromium, shops, late, marked_up):
    for replay in (shops, late, marked_up):
        assert browser.visit(chromium, replay.out / "report.html") == ([], set())


def test_it_opens_with_what_to_do_and_its_commands_run(page, shops, tmp_path):
    assert page.open(shops).text("h1 + #advice b") == "Retrain your model."
    commands = page.run(
        "return [...document.querySelectorAll('#advice code')].map(e => e.innerText)"
    )
    assert all(command in shops.printed for command in commands)
    rows, training_set = (run_offered(command, tmp_path) for command in commands)
    truth = situations.shops().query("shop == 'shop-7' and country == 'DE'")
    assert [row["ordered_at"] for row in rows] == truth.ordered_at.tolist()
    assert len(truth) < len(training_set) < shops.summary["records"]


def test_too_few_rows_are_no_all_clear(page, too_few):
    assert page.open(too_few).text("h1.unknown") == "Too few rows to judge."
    assert re.search("10 of 10 streams lacked|76% of the records could not", page.text("#details"))
    assert too_few.summary["conclusion"]["retrain"] is None
    assert "Too few rows to judge." in too_few.printed


def test_the_change_with_most_rows_leads_with_its_country_and_time(page, shops):
    first, *others = page.open(shops).texts(".findings li")
    assert "Stream shop-7." in first and "country = DE:" in first
    assert all("kiosk" in text for text in others) and len(others) == 4
    big = situations.shops().query("shop == 'shop-7'").ordered_at.tolist()
    time, row = re.search(r"Around (.*?) UTC \(row ([\d,]+)\)", first).groups()
    assert big[row := int(row.replace(",", ""))] == time.replace(" ", "T") + "Z"
    assert abs(row - situations.ONSET) < 20
    ticks = page.texts(".stream[open] .tick text")
    for row, day, time in zip(ticks[::3], ticks[1::3], ticks[2::3], strict=True):
        assert big[min(int(row.replace(",", "")), len(big) - 1)] == f"{day}T{time}Z"
    assert len(ticks) > 12
    assert "DE" in page.texts(".stream[open] .scatter text")


def test_every_stream_is_counted_and_has_both_models_figures(page, shops):
    assert page.open(shops).text("h1") == "The concept changed 6 times, in 6 of 12 streams."
    assert (page.tiles()["Streams"], shops.summary["stream_count"]) == ("12", 12)
    names = [text.removeprefix("Stream ") for text in page.texts(".stream > summary b")]
    assert names[0] == "shop-7" and sorted(names[1:6]) == situations.KIOSKS
    assert names[6:] == [f"shop-{number}" for number in (1, 2, 3, 10, 11, 12)]
    rows = page.texts(".stream > summary")
    assert all(re.search(r"cmdrift: [\d.]+% right .* yours: [\d.]+% right", row) for row in rows)
    assert f"yours: {shops.summary['streams'][-1]['user_accuracy']:.1%}" in rows[0]
    assert "no change" in rows[-2] and "too few rows to judge" in rows[-1]


def test_late_labels_are_not_records_and_a_fault_is_no_call_to_retrain(page, late, tmp_path):
    tiles = page.open(late).tiles()
    assert (tiles["Records"], tiles["Labels sent apart"]) == ("3,400", "3,000")
    assert (late.summary["records"], late.summary["labels"]) == (3400, 3000)
    assert "3,400, and 3,000 labels apart" in late.printed
    assert page.text("h1") == "The inputs changed once."
    assert "don't retrain" in page.text("#advice b")
    assert "postage: was about 3" in page.text("#input-faults .rule")
    assert "ROC AUC" in page.texts("#scores td")
    rows = run_offered(page.text("#advice code"), tmp_path)
    assert 800 < sum(row["onset"] == "after" for row in rows) <= 900


def test_an_open_episode_has_all_rows_since_its_onset(page, cut_short):
    assert page.open(cut_short).text("h1") == "An alarm came too near the end to be judged."
    assert "still open at the end" in page.text(".card")
    latest, sent = cut_short.lines("open-regions")[0], cut_short.lines("regions")[-1]
    assert latest["current_ids"] == list(map(str, range(latest["onset"], 745)))
    assert len(sent["current_ids"]) < 45 == len(latest["current_ids"])
    assert page.texts(".window .title")[1].endswith("rows 700 to 744")
    assert "45 after" in page.text(".ids")


def test_each_drift_has_one_story_everywhere(page, restless):
    summary, conclusion = restless.summary, restless.summary["conclusion"]
    assert page.open(restless).text("h1") == conclusion["headline"]
    assert page.text("#details") == " ".join(conclusion["details"])
    told = [conclusion["headline"], *conclusion["details"], *page.texts(".findings .rule")]
    assert all(text in restless.printed for text in told)
    assert len(conclusion["episodes"]) == 5
    for name in conclusion["episodes"]:
        finding = f".findings li:has([href='#{name}'])"
        for part in (".rule", ".effects"):
            assert page.texts(f"{finding} {part}") == page.texts(f"#{name} {part}")
    tags = [text.partition(" · ")[2] for text in page.texts(".episode > summary .tag")]
    assert tags.count("change") == summary["confirmed_changes"] > 5
    assert len(tags) + summary["merged_episodes"] == summary["episodes"]
    onsets = page.texts(".episode > summary span:not(.gist)")
    assert len(set(onsets)) == len(onsets)
    regions = {r["episode"]: r for r in restless.lines("regions") + restless.lines("open-regions")}
    script = """return [...document.querySelectorAll('.episode:has(.tag.change) .card')].map(
        card => [card.id, [...card.querySelectorAll('.rule')].map(rule => rule.textContent)])"""
    for name, rules in page.run(script):
        sent = regions[name]["rules"]
        assert rules in ([r["text"] for r in sent], [r["text"] for r in sent if r["conditions"]])
        assert regions[name]["current_ids"]
    benign = page.texts(".episode:has(.tag.extension:not(.harmful)) .rule")
    assert not any("mostly" in text or "labels changed" in text for text in benign)


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_every_episode_can_be_reached_from_the_timeline(page, restless, width):
    count = restless.summary["episodes"]
    assert page.open(restless, width).texts(".flags a") == [str(n + 1) for n in range(count)]
    assert count > 12
    missed = """return [...document.querySelectorAll('.flags a')].filter(link => {
        link.scrollIntoView({block: 'center'});
        const box = link.getBoundingClientRect();
        const hit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return hit !== link || !document.querySelector(link.hash);
    }).map(link => link.text)"""
    assert page.run(missed) == []
    folded = page.run("return document.querySelector('.episode:not([open]) .card').id")
    page.click(f".flags [href='#{folded}']")
    is_shown = """const card = document.querySelector(':target');
        const top = card?.getBoundingClientRect().top;
        return card?.checkVisibility() && 0 <= top && top < innerHeight"""
    wait_for(lambda: page.run(is_shown), "the episode to unfold", 10)


def test_compared_reports_link_both_ways(page, restless):
    first, other = json.loads((restless.out / "comparison.json").read_text())
    caught = page.open(restless).texts("#comparison [data-name='Same changes']")[1]
    assert caught.startswith(f"{other['caught']} of {first['confirmed_changes']}")
    page.click("#comparison a")
    wait_for(lambda: page.texts(".source b")[1:] == ["detectors=aadd"], "the other report", 10)
    page.click(".source a")
    wait_for(lambda: page.texts("#comparison b") == ["as given"], "the first report", 10)


def test_strips_windows_and_ids_are_explained(page, marked_up, downloads):
    terms = page.open(marked_up).texts("#terms > dl dt")
    strips = {text.removesuffix(":") for text in page.texts(".timeline tspan") if text[-1] == ":"}
    assert strips == {"Sequential", "CM-DD", "AADD"} and {*strips, "wp, wc"} <= set(terms)
    assert "a test that reached it" in page.texts(".legend:has(.dot.alarm)")[0]
    page.click("a[download]")
    (file,) = wait_for(lambda: list(downloads.glob("*.csv")), "the download")
    table = wait_for(lambda: read_csv(file), "its rows")
    file.unlink()
    explanation = page.texts(".ids")[0]
    assert "only those of the two windows" in explanation
    assert all(column in explanation for column in table[0])
    (region,) = (each for each in marked_up.lines("regions") if each["id"] == f"{file.stem}-final")
    for window in ("previous", "current"):
        ids = [row["id"] for row in table if row["window"] == window]
        assert ids == [f"'{name}" for name in region[f"{window}_ids"]] != []  # no formulas
    assert [row["id"][1:] for row in table if row["conflict"] == "1"] == region["conflict_ids"]


def test_markup_stays_text(page, marked_up):
    assert page.open(marked_up).texts("script, img, #bold") == []
    assert page.text("h1") == "The concept changed twice, in 2 of 2 streams."
    assert set(page.texts(".stream > summary b")) == {f"Stream {MARKUP}", r"Stream \u202eplain"}
    assert FEATURE in page.texts(".axis")
    assert set(LABELS) <= set(page.texts("figcaption span"))
    assert MARKUP[:20] in page.texts(".ids")[0]
    assert f"drop='{MARKUP}'" in page.texts("#comparison td")
    assert page.texts("#dead-letters h3") == ["undecodable: 5", "bad_feature: 1"]
    assert page.texts("#dead-letters .block")[:3] == [f"{MARKUP}{count}" for count in range(3)]


@pytest.mark.parametrize(
    ("name", "width", "scheme"),
    [
        ("shops", NARROW, "dark"),
        ("late", NARROW, "light"),
        ("marked_up", NARROW, "dark"),
        ("restless", WIDE, "light"),
    ],
)
def test_all_is_legible(page, request, name, width, scheme):
    page.open(request.getfixturevalue(name), width, scheme)
    browser.unfold(page.driver)
    assert page.run(LEGIBILITY) == {"faults": [], "width": width, "isDark": scheme == "dark"}
    drawn = "return [...document.querySelectorAll('path.ours')].map(path => path.getBBox().width)"
    assert min(page.run(drawn)) > 100


def test_the_manuals_picture_can_be_remade(chromium, tmp_path):
    picture.draw(chromium, tmp_path / "report.png")
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")
    assert Page(chromium).text("h1").startswith("The concept changed")
