"""What a page says, and that users' text stays text in it."""

import html
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift_worker.cli.main import main
from cmdrift_worker.notify.message import MOST_CHARACTERS, Composer
from cmdrift_worker.notify.notifier import is_due
from cmdrift_worker.settings.notify import KINDS
from cmdrift_worker.settings.topics import Topics
from tests.notify.receiver import event, shown

COMPOSER = Composer(Topics("payments"), "kafka:9092")
NO_RATES = {"error": None, "error_before": None}
FAULT = {"kind": "extension", "basis": "arrivals", **NO_RATES}
ACTIVE = ["<!channel>", "<@U1>", "<#C1>", "@here", "<https://a.test|b>", "www.a.test", "&lt;!here"]
ACTIVE += ["*a*", "```", "\nHarm: none", "\u202e", "&" * 5000, "\0" * 900]


def test_it_says_where_how_much_since_when_and_what_to_run():
    composer = COMPOSER._replace(runbook_url="https://wiki.example.com/drift")
    payload = composer.compose([event(user_accuracy=0.62)]).payload()
    for text in (shown(payload), html.unescape(payload["text"])):
        assert text.startswith("Concept change on payments\n")
        for expected in (
            "Where: country = NZ and amount > 300: fraud rose",
            "Traffic: 4.0%",
            "errs on 31% of the region, against 0.8% before",
            "Your model: right on 62%",
            "Began: about 2023-11-03 08:26:40 UTC",
            "Stream: shop-1",
            "--topic payments --episode g1-p0-o0-e1 --out rows.csv",
        ):
            assert expected in text
    link = payload["blocks"][0]["elements"][-1]["elements"][0]["url"]
    assert link == "https://wiki.example.com/drift#cmdriftconceptchange"


def test_its_commands_are_those_of_select():
    composer = Composer(Topics("payments", output_prefix="risk"), "[::1]:9092")
    lines = [shlex.split(line, comments=True) for line in composer.compose([event()]).commands]
    start = ["cmdrift", "select", "--brokers", "[::1]:9092", "--topic", "payments"]
    assert [words[:8] for words in lines if words] == [[*start, "--output-prefix", "risk"]] * 2
    select = main.get_command(None, "select")
    region, training = (select.make_context("select", words[2:]).params for words in lines if words)
    assert (region["episode"], training["is_training_set"]) == (event().episode, True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {**NO_RATES, "mae": 12, "mae_before": 3, "user_mae": 14, "user_mae_before": 4},
            "off by 12.0 on average, against 3.0 before\nYour model: off by 14 on",
        ),
        (FAULT | {"mean_score": 0.2, "mean_score_before": 0.01}, "score is 0.2, against 0.01"),
        (FAULT | {"onset_time": None}, "Began: about record 1,000"),
        ({"rule": None, "share": None, **NO_RATES}, "payments\n\nBegan"),
    ],
    ids=["a numeric target", "a fault", "no times", "an event of release 0.1.0"],
)
def test_each_kind_tells_what_it_has(fields, expected):
    assert expected in shown(COMPOSER.compose([event(**fields)]).payload())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(ACTIVE) | st.text(max_size=5)).map("".join), st.integers(1, 30))
def test_users_text_stays_text_and_the_message_fits(text, count):
    events = [event(number, text=text or "a", stream=text or "a") for number in range(count)]
    message = COMPOSER.compose(events)
    plain = COMPOSER.compose([event(number) for number in range(len(message.events))])
    assert message.events == events[: len(message.events)] != []
    assert len(message.events) == 1 or len(message.text) <= MOST_CHARACTERS
    payload = message.payload()
    assert payload["mrkdwn"] is False and len(shown(payload)) < MOST_CHARACTERS
    for words in (shown(payload), html.unescape(payload["text"])):
        assert not re.search(r"<[!@#\w]|@\w|://|www\.|[\0\u202e]", words)
    assert message.text.count("\n") == plain.text.count("\n")
    assert message.bare_payload() == plain.bare_payload()


def test_a_long_rule_keeps_its_end_which_tells_what_happened():
    text = f"shop = {'x' * 1000}: fraud was 1%, now 31%"
    assert re.search("shop = x+…x+: fraud was 1%", COMPOSER.compose([event(text=text)]).text)


def test_several_episodes_are_counted_by_kind_and_each_is_named():
    text = shown(COMPOSER.compose([event(1, **FAULT), event(2), event(3)]).payload())
    assert text.startswith("2 concept changes, 1 input fault on payments")
    assert "• shop-3 [g1-p0-o0-e3]: concept change since 2023-11-03 08:26:40 UTC; country" in text


def test_by_default_only_confirmed_episodes_that_call_for_action_are_due():
    harmful = {"kind": "extension", "harmful": True}
    due = [event(), event(**FAULT), event(**harmful), event(status="closed", **harmful)]
    quiet = [event(status="opened", **harmful), event(status="closed"), event(kind="extension")]
    quiet.append(event(status="closed", confirmed=False, **harmful))
    assert [each for each in due + quiet if is_due(each, KINDS[:3])] == due
    assert [each for each in due + quiet if is_due(each, ("extension",))] == [quiet[2]]
