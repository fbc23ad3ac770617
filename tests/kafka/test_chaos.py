import pytest

from tests.kafka import chaos


@pytest.mark.timeout(1500)
def test_one_fault_of_each_kind_changes_neither_state_nor_outputs(kafka):
    counts = chaos.run(kafka, chaos.ONE_OF_EACH)
    assert all(counts[kind] for kind in ("events", "regions", "models", "dead_letters"))
    assert counts["duplicates"], "no fault made a worker repeat itself"


@pytest.mark.parametrize(
    ("protection", "finding"),
    [("awaited-outputs", "dead_letters are missing"), ("offset-in-state", "records read")],
)
def test_the_chaos_run_fails_when_a_protection_is_taken_out(kafka, protection, finding):
    with pytest.raises(AssertionError, match=finding):
        chaos.run(kafka, [chaos.EXPOSED_BY[protection]], without=protection)
