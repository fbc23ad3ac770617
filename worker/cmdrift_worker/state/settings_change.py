"""Compares a worker's settings with those under which its state was saved."""

from dataclasses import replace
from typing import Any

from cmdrift_worker.errors import RESET, UserError
from cmdrift_worker.settings.options import build, flag_of, settings_of
from cmdrift_worker.settings.processing import Settings


def saved_settings(values: dict[str, Any], now: Settings) -> Settings:
    """`now`, with the saved values in place of its own. Newer settings get their defaults."""
    chosen = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
    saved: Settings = build(Settings, chosen)
    return replace(saved, registry=now.registry, skip_records=now.skip_records)


def changes(saved: Settings, now: Settings) -> list[str]:
    """Each change in words. Raises UserError if the state cannot carry over to one."""
    before, after = saved.state_settings(), now.state_settings()
    changed = {
        name: f"{flag_of(name)} was {value!r} and is now {after[name]!r}"
        for name, value in before.items()
        if value != after[name]
    }
    fixed = {each.name for each in settings_of(Settings) if each.metadata.get("needs_reset")}
    if saved.records.joins_first != now.records.joins_first:  # The waiting records are elsewhere.
        fixed |= {"sample_share", "labels_topic"}
    if saved.records.labels_topic:
        fixed.add("labels_topic")
    if now.fields.task == "unlabelled":  # The waiting records would never leave.
        fixed.add("task")
    if refused := [text for name, text in changed.items() if name in fixed]:
        raise UserError(
            f"The saved state cannot carry over to these settings: {'; '.join(refused)}. "
            f"Change them back, or {RESET}."
        )
    return list(changed.values())
