import pytest

from tests.kafka import chaos


@pytest.mark.timeout(1500)
def test_one_fault_of_each_kind_changes_neither_state_nor_outputs(kafka):
    counts = chaos.run(kafka, chaos.ONE_OF_EACH)
    assert all(counts[kind] for kind in ("events", "regions", "models", "dead_letters"))
    assert counts["duplicates"], "no fault made a worker repeat itself"


def test_the_chaos_run_fails_when_a_protection_is_taken_out(kafka):
    with pytest.raises(AssertionError, match="records read"):
        chaos.run(kafka, [chaos.EXPOSED_BY["offset-in-state"]], without="offset-in-state")
