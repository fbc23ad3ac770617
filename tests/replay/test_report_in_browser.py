import json
import os
import random

import pytest

from tests.kafka.apache import wait_for
from tests.replay import browser, picture
from tests.replay.history import Replay, read_csv, rows

MARKUP = "<img src=x onerror=alert(1)>"
FEATURE = "</text></svg><script>alert(2)</script>"
LABELS = ['"><b id=bold>{{7*7}}', "=1+1"]


@pytest.fixture(scope="module")
def driver():
    if reason := browser.unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with browser.chromium() as chromium:
        yield chromium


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


def texts(driver, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return [" ".join(text.split()) for text in driver.execute_script(script, selector)]


def test_the_check_sees_errors_and_requests(driver, tmp_path):
    (tmp_path / "page.html").write_text('<img src="absent.png"><svg><path d="M x"/></svg>')
    errors, requests = browser.visit(driver, tmp_path / "page.html")
    assert any("path" in error["message"] for error in errors)
    assert requests == {(tmp_path / "absent.png").as_uri()}


def test_the_report_opens_offline_and_answers_first(driver, tmp_path):
    done = Replay.of_lines(rows(1500), tmp_path)
    assert browser.visit(driver, done.out / "report.html") == ([], set())
    assert texts(driver, "h1") == ["The concept changed twice."]
    onsets = [e["onset"] for e in done.lines("events") if e["status"] == "confirmed"]
    assert texts(driver, ".findings a") == [f"Around row {onset:,}" for onset in onsets]
    assert {"Sequential", "CM-DD", "AADD"} <= set(texts(driver, ".timeline text"))
    rules = [
        r["text"] for region in done.lines("regions") if region["final"] for r in region["rules"]
    ]
    assert rules
    assert set(rules) <= set(texts(driver, ".card code"))
    assert texts(driver, ".scatter .axis")[:3] == ["x2", "x1", "x1"]
    drawn = "return [...document.querySelectorAll('path.ours, path.region')].map(p => p.getBBox())"
    assert all(box["width"] > 100 for box in driver.execute_script(drawn))
    for link in driver.find_elements("css selector", "a[href^='#']"):
        assert driver.find_element("id", link.get_dom_attribute("href")[1:])


def test_markup_stays_text(driver, marked_up):
    assert browser.visit(driver, marked_up.out / "report.html") == ([], set())
    assert texts(driver, "script, img, #bold") == []
    assert texts(driver, "h1") == ["The concept changed twice, in 2 of 2 streams."]
    assert set(texts(driver, ".stream > summary b")) == {f"Stream {MARKUP}", r"Stream \u202eplain"}
    assert FEATURE in texts(driver, ".scatter .axis")
    assert set(LABELS) <= set(texts(driver, "figcaption span"))
    assert any(MARKUP[:20] in text for text in texts(driver, ".card dd"))
    assert f"drop='{MARKUP}'" in texts(driver, "#comparison td")


def test_dead_letters_are_grouped_by_cause(driver, marked_up):
    browser.visit(driver, marked_up.out / "report.html")
    cells = texts(driver, "#dead-letters td:not(:last-child)")
    assert cells == ["undecodable", "5", "bad_feature", "1"]
    assert texts(driver, "#dead-letters td code")[:3] == [f"{MARKUP}{count}" for count in range(3)]


def test_the_ids_download_with_formulas_as_text(driver, marked_up, tmp_path):
    browser.visit(driver, marked_up.out / "report.html")
    where = {"behavior": "allow", "downloadPath": str(tmp_path)}
    driver.execute_cdp_cmd("Browser.setDownloadBehavior", where)
    driver.find_element("css selector", "a[download]").click()
    (file,) = wait_for(lambda: list(tmp_path.glob("*.csv")), "the download")
    (region,) = (each for each in marked_up.lines("regions") if each["id"] == f"{file.stem}-final")
    table = wait_for(lambda: read_csv(file), "its rows")
    for window in ("previous", "current"):
        ids = [row["id"] for row in table if row["window"] == window]
        assert ids == [f"'{name}" for name in region[f"{window}_ids"]] != []
    assert [row["id"][1:] for row in table if row["conflict"] == "1"] == region["conflict_ids"]


def test_the_readmes_picture_can_be_remade(driver, tmp_path):
    picture.draw(driver, tmp_path / "report.png")
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")
    assert texts(driver, "h1")[0].startswith("The concept changed")
