"""A partition passes to another release, or to other settings. No broker is needed."""

import random
from itertools import islice

import msgspec
import pytest
from structlog.testing import capture_logs

from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.checkpoints import newest
from cmdrift_worker.state.renumbering import STEP
from tests.kafka.memory import apply, batch_of, save, take_over, write, writes
from tests.kafka.traffic import flipping
from tests.state import consumer, stored

SMALL = {"window": 60, "warmup": 20, "sample_size": 60, "publish_every": 40}
TUNINGS = [
    {},
    {"false_alarm_interval": 200},
    {"detectors": ()},
    {"publish_every": 25, "sample_size": 30},
    {"drop": ("x2",)},
]
RECORDS = list(islice(flipping(period=250), 4000))


def settings(**changes):
    return build(Settings, SMALL | changes)


def feed(partition, count):
    start = partition.next_offset
    return to_messages(apply(partition, batch_of(RECORDS[start : start + count], start))[0])


def leave(partition, store):
    partition.is_leaving = True
    save(partition, store)


def switched(schedule, end):
    """The state of one processor whose settings change at these offsets."""
    processor = Processor(schedule[0][1])
    for (start, chosen), (stop, _) in zip(schedule, [*schedule[1:], (end, None)], strict=True):
        processor = Processor.restore(chosen, 0, 1, list(processor.snapshot()))
        if stop > start:
            processor.process(batch_of(RECORDS[start:stop], start))
    return list(processor.snapshot())


def upgrade(name, monkeypatch, **behaviour):
    """Succeed release 0.1.0. Other settings stand in for code that finds other things."""
    monkeypatch.setattr("cmdrift_worker.state.settings_change.saved_settings", lambda _, now: now)
    old = stored.checkpoint(name)
    tables, before = old.tables(), old.messages()
    partition = take_over(tables, old.built(**behaviour), consumer.events_of(before))
    save(partition, tables)
    after = partition.take_unsent()
    after += to_messages(apply(partition, old.rest(partition.next_offset))[0])
    consumer.assert_sound(before + after, partition.status())
    return consumer.events_of(before), consumer.events_of(after)


@pytest.mark.parametrize("name", stored.CHECKPOINTS)
def test_after_an_upgrade_each_episode_closes_and_none_is_announced_twice(name, monkeypatch):
    before, after = upgrade(name, monkeypatch)
    assert {event.episode for event in before} <= {e.episode for e in after if e.status == "closed"}
    openings = [(e.stream, e.position) for e in before + after if e.status == "opened"]
    assert len(openings) == len(set(openings))


def test_episodes_that_the_new_code_does_not_find_are_closed(monkeypatch):
    before, after = upgrade("keyed", monkeypatch, detectors=())
    for stream in ("opens-in-journal", "opens-past-commit"):
        (opened,) = (event for event in before if event.stream == stream)
        closing = {"id": f"{opened.episode}-closed-r1", "status": "closed"}
        assert [e for e in after if e.stream == stream] == [
            msgspec.structs.replace(opened, **closing)
        ]


def test_episodes_that_only_the_new_code_finds_in_the_journal_are_sent(monkeypatch):
    store = {}
    with monkeypatch.context() as old:
        old.setattr("cmdrift_worker.state.checkpoints.RELEASE", "old")
        old.setattr("cmdrift_worker.state.checkpointer.SNAPSHOT_BYTES_PER_INPUT_BYTE", 0)
        partition = take_over(store, settings(detectors=()))
        feed(partition, 200)
        save(partition, store)
        assert not consumer.events_of(feed(partition, 200))
        leave(partition, store)
    monkeypatch.setattr("cmdrift_worker.state.settings_change.saved_settings", lambda _, now: now)
    partition = take_over(store, settings())
    save(partition, store)
    unsent = partition.take_unsent()
    assert 250 <= consumer.events_of(unsent)[0].position < 300
    assert len([each for each in unsent if each.kind == "models" and each.value]) == 1

    assert take_over(dict(store), settings()).unsent == unsent, "a crash loses nothing"
    assert partition.has_changed
    save(partition, store)
    assert not take_over(store, settings()).unsent


def test_a_clean_stop_leaves_no_journal_and_an_upgrade_then_renumbers_nothing(monkeypatch):
    store = {}
    partition = take_over(store, settings())
    for count in (100, 2):
        feed(partition, count)
        save(partition, store)
    leave(partition, store)
    assert newest(0, store).size("journal")
    partition.drop_journal()
    save(partition, store)
    assert not newest(0, store).size("journal")

    monkeypatch.setattr("cmdrift_worker.state.checkpointer.RELEASE", "next")
    assert 0 < take_over(store, settings(), end=500).status()["0"].version < STEP


def test_the_journal_is_applied_under_the_saved_settings_and_the_switch_is_logged():
    store, before, after = {}, settings(), settings(publish_every=7)
    partition = take_over(store, before)
    feed(partition, 90)
    save(partition, store)
    feed(partition, 20)
    leave(partition, store)
    assert newest(0, store).size("journal")
    with capture_logs() as logs:
        partition = take_over(store, after, end=500)
    assert [(entry["offset"], entry["changes"]) for entry in logs] == [
        (110, "--publish-every was 40 and is now 7")
    ]
    feed(partition, 50)
    assert list(partition.processor.snapshot()) == switched([(0, before), (110, after)], 160)
    assert list(partition.processor.snapshot()) != switched([(0, before), (90, after)], 160)


@pytest.mark.parametrize("name", ["window", "label"])
def test_what_cannot_carry_over_is_refused_and_the_state_stays(name):
    store, value = {}, {"window": 80, "label": "outcome"}[name]
    save(take_over(store, settings()), store)
    with pytest.raises(UserError, match=rf"settings: --{name} was .* now '?{value}'?\. .* reset"):
        take_over(store, settings(**{name: value}, publish_every=7))


def test_an_episode_that_closed_past_the_checkpoint_gets_new_ids_under_new_settings():
    store = {}
    partition = take_over(store, settings())
    sent = feed(partition, 280)
    assert partition.status()["0"].open_episodes
    save(partition, store)
    sent += feed(partition, 200)  # and a crash
    partition = take_over(store, settings(region="cmdrdi"), consumer.events_of(sent), end=480)
    sent += feed(partition, 400)
    consumer.assert_sound(sent, partition.status())
    assert any(b'"id":"g1-p0-o0-e1-final-r1"' in m.value for m in sent if m.kind == "regions")


def test_a_model_in_parts_is_renumbered_and_replaced_whole(monkeypatch):
    monkeypatch.setattr("cmdrift_worker.processing.messages.MAX_BYTES", 4000)
    store = {}
    partition = take_over(store, settings())
    sent = feed(partition, 100)
    save(partition, store)
    partition = take_over(store, settings(seed=1))
    sent += feed(partition, 100)
    version = partition.status()["0"].version
    assert version > STEP
    assert consumer.client_versions(sent) == {"0": version}
    assert consumer.compacted_versions(sent)[:2] == [("0", version)] * 2


def test_a_stop_before_all_repeats_are_made_is_not_clean():
    store = {}
    partition = take_over(store, settings())
    save(partition, store)
    feed(partition, 300)  # and a crash
    partition = take_over(store, settings(), end=300)
    feed(partition, 299)
    leave(partition, store)
    assert not newest(0, store).commit.is_final
    feed(partition, 1)
    leave(partition, store)
    assert newest(0, store).commit.is_final


def test_a_former_owner_that_wakes_cannot_undo_a_revision_or_claim_a_clean_stop():
    store = {}
    sleeper = take_over(store, settings())
    save(sleeper, store)
    same, tuned = dict(store), dict(store)
    save(take_over(same, settings()), same)
    save(take_over(tuned, settings(publish_every=7)), tuned)
    feed(sleeper, 100)
    sleeper.is_leaving = True
    sleeper.drop_journal()
    for slot, value in writes(sleeper, store):
        write(same, slot, value)
        write(tuned, slot, value)
    assert newest(0, tuned).header().settings["publish_every"] == 7
    assert newest(0, same).commit.is_final
    assert not newest(0, same).claimed(same).commit.is_final


@pytest.mark.parametrize("seed", range(12))
def test_any_run_of_crashes_stops_tunings_and_upgrades_stays_exact_and_sound(seed, monkeypatch):
    rng, store, sent, schedule, end = random.Random(seed), {}, [], [], 0

    def own(chosen, steps):
        """Yields between the steps at which a worker can die."""
        nonlocal end
        partition = take_over(store, chosen, consumer.events_of(sent), end)
        for step in range(steps + 1):
            partition.is_leaving = step == steps
            for slot, value in writes(partition, store):
                yield partition
                write(store, slot, value)
                if not step and value and slot.key.endswith(b"commit"):
                    schedule.append((partition.next_offset, chosen))
            for message in partition.take_unsent():
                yield partition
                sent.append(message)
            if step < steps:
                sent.extend(feed(partition, rng.choice([3, 10, 120])))
                end = max(end, partition.next_offset)

    for _ in range(12):
        release = rng.choice("aab")
        for module in ("checkpoints", "checkpointer"):
            monkeypatch.setattr(f"cmdrift_worker.state.{module}.RELEASE", release)
        life = own(settings(**rng.choice(TUNINGS)), rng.randrange(4))
        list(islice(life, rng.choice([rng.randrange(30), None])))
    *_, partition = own(settings(), 1)
    sent += feed(partition, end - partition.next_offset + 400)
    assert list(partition.processor.snapshot()) == switched(schedule, partition.next_offset)
    consumer.assert_sound(sent, partition.status())
