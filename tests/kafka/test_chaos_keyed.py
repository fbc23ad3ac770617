"""Chaos without relays. The three layouts share the kinds of fault, and run side by side."""

import pytest

from tests.kafka import chaos

FAULTS = [
    ("kill_at", "some chunks written"),
    ("kill_at", "commit written"),
    ("kill_at", "some old chunks deleted"),
    ("freeze_at", "chunks written"),
    ("reject", "dead_letters"),
    ("restart_broker",),
]


def test_faults_change_neither_state_nor_outputs(kafka):
    chaos.assert_eventful(chaos.run(kafka, "keyed", FAULTS))


def test_the_run_fails_when_a_protection_is_taken_out(kafka):
    layout, fault = chaos.EXPOSED_BY["offset-in-state"]
    with pytest.raises(AssertionError, match="records read"):
        chaos.run(kafka, layout, [fault], without="offset-in-state")
