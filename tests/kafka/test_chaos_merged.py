"""Chaos where one partition merges the others and the labels, and joins them."""

import pytest

from tests.kafka import chaos

FAULTS = [
    ("kill_at", "outputs queued"),
    ("kill_at", "some blocks written"),
    ("kill_at", "some blocks deleted"),
    ("reject", "learn"),
    ("recover_from_compacted",),
]


def test_faults_change_neither_state_nor_outputs(kafka):
    chaos.assert_eventful(chaos.run(kafka, "merged", FAULTS))


def test_the_run_fails_when_a_protection_is_taken_out(kafka):
    layout, fault = chaos.EXPOSED_BY["relay-offsets"]
    with pytest.raises(AssertionError, match="records read"):
        chaos.run(kafka, layout, [fault], without="relay-offsets")
