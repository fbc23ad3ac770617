"""Chaos where every partition joins a share of the IDs, and passes a sample on."""

from tests.kafka import chaos

FAULTS = [
    ("kill_at", "records relayed"),
    ("kill_at", "offsets committed"),
    ("freeze_at", "blocks written"),
    ("scale_out_and_in",),
    ("kill_all",),
]


def test_faults_change_neither_state_nor_outputs(kafka):
    chaos.assert_eventful(chaos.run(kafka, "sampled", FAULTS))
