"""What the readers of the output topics must find, whatever happened to the workers."""

import json

import msgspec

from cmdrift.model import read_update
from cmdrift.results import Event
from cmdrift_worker.client.versions import ModelVersions


def events_of(messages):
    return [msgspec.json.decode(m.value, type=Event) for m in messages if m.kind == "events"]


def assert_no_id_is_reused(messages):
    seen = {}
    for kind, _, value, _ in messages:
        if value and kind in ("events", "regions", "models"):
            name = kind, json.loads(value)["id"]
            assert seen.setdefault(name, value) == value, f"{name} has two contents"
    openings = {(e.episode, e.position) for e in events_of(messages) if e.status == "opened"}
    assert len(openings) == len(dict(openings)), "an episode opens at two rows"


def open_episodes(messages):
    """To one who drops repeats, and goes by each episode's last event."""
    first_seen = {event.id: event for event in events_of(messages)}.values()
    last = {event.episode: event for event in first_seen}
    return [event for event in last.values() if event.status != "closed"]


def client_versions(messages):
    client = ModelVersions()
    for kind, key, value, _ in messages:
        if kind == "models":
            client.add(read_update(value)) if value else client.remove(key)
    return {name: model.update.version for name, model in client.models().items()}


def compacted_versions(messages):
    live = {message.key: message.value for message in messages if message.kind == "models"}
    return sorted((u.stream, u.version) for u in map(read_update, filter(None, live.values())))


def assert_sound(messages, status):
    """`status` is that of the streams in the end, each of which has lately published a model."""
    assert_no_id_is_reused(messages)
    still_open = sorted(name for name, each in status.items() if each.open_episodes)
    assert sorted(event.stream for event in open_episodes(messages)) == still_open
    versions = {name: each.version for name, each in status.items()}
    assert client_versions(messages) == versions
    assert compacted_versions(messages) == sorted(versions.items())
