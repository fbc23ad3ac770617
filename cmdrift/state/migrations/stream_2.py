"""Stream state from version 1 to 2."""

import json
import math
from typing import Any

import msgspec
import numpy as np

from cmdrift.results import NO_TIME
from cmdrift.state.codec import Format

State = dict[str, Any]
_STALE_WEIGHTS = [0.2, 0.3, 0.3, 0, 0, 0.1, 0.3, 0.1, 0.3, 0]


def migrate(state: State) -> State:
    return _saved_pipeline(state) if "course" in state else _workers_stream(state)


def _saved_pipeline(state: State) -> State:
    course = state.pop("course")
    # Rows had no offsets. These are only told from later ones, and put in order.
    held = len(json.loads(course["held"]))
    sources = [[[offset, b""]] for offset in range(state["read"] - held, state["read"])]
    windows = {name: (course["engine"] or {}).pop(name, None) for name in ("w_p", "w_c")}
    return {
        **state,
        **windows,
        "recent": np.empty(0, np.uint64),
        "join": None,
        "learner": _learner(course, sources),
    }


def _workers_stream(state: State) -> State:
    learner = state["learner"]
    return {
        "id": state["origin"],
        "offset": state["offset"],
        "learner": _learner(learner["course"], learner["held"]),
        "join": _join(state["waiting"], state["habits"]),
        "weights": b"{}",
        "model_keys": learner["model_keys"],
        "unsent": b"[]",
        "refused": [learner["course"]["ledger"]["end"], learner["refused_in_a_row"]],
        "w_p": state["w_p"],
        "w_c": state["w_c"],
    }


def _join(waiting: State, habits: State) -> State:
    """Waiting records have no time. Under `label_wait` theirs begins with the next record's."""
    records = json.loads(waiting["records"])
    kinds = {
        "unlabelled": habits["unlabelled"],
        "labelled": habits["unmatched"],
        "has_joined": habits["has_joined"],
    }
    fields = {"names": habits["record_fields"], "fewest": len(habits["usual_fields"])}
    learnt = {"tally": {"credit": 200_000}, "clock": {"now": NO_TIME}, "lateness": {}}
    return {
        "queues": [_queue(records, waiting["sources"]), _queue([], []), _queue([], [])],
        "labels": {"offset_steps": np.empty(0, np.int64), "columns": b"{}"},
        "learnt": msgspec.json.encode(learnt | {"fields": fields | {"kinds": kinds}}),
        "recent": np.empty(0, np.uint64),
    }


def _queue(records: list[Any], sources: list[Any]) -> State:
    columns = {
        "offsets": [offset for offset, _ in sources],
        "ids": [name for name, *_ in records],
        "features": [row for _, row, *_ in records],
        "labels": [None] * len(records),
        "arrivals": [[ours] for *_, ours, _ in records],
        "user_predictions": [theirs for *_, theirs in records],
    }
    originals = [original for _, original in sources]
    tail = {"values": msgspec.json.encode(columns), "numbers": None, "originals": originals}
    return {
        "counts": {"first": 0, "head": 0, "end": len(records), "waiting": len(records)},
        "log": {"keys": [], "sealed": 0, "tail": Format("records").encode(tail)},
        "earlier_hashes": np.empty(0, np.uint64),
        "statuses": np.zeros(len(records), np.uint8),
        "notes": np.full(len(records), -1, np.int32),
        "deadlines": {"due": 0, "groups": [[0, 2**62, 2**62]] * bool(records)},
    }


def _learner(course: State, sources: list[Any]) -> State:
    # A mark now also holds its row's class. In these that is 0, for "not known".
    marks = {name: course["ledger"][name].astype(np.uint32) for name in ("marks", "latest")}
    return {
        "warmup": {
            "sources": sources,
            "rows": course["held"],
            "encoded": course["early"],
            "suspended": 0,
        },
        "times": {"steps": np.empty(0, np.int64), "onset": [-1, -(2**62)]},
        "failures": course["told"],
        "weights": [],
        "user_model": None,
        "declared": [],
        "screen": {},
        "arrivals": None,
        "index": course["ledger"] | marks,
        "schema": course["intake"] and _schema(course["intake"]),
        "engine": course["engine"] and _engine(course["engine"]),
    }


def _schema(intake: State) -> State:
    # The choice of features was not stored. Each field is then checked against the settings.
    choice: State = {name: [] for name in ("features", "drop", "keep", "categorical")}
    encoder, labels, monitor = intake["schema"], intake["labels"], intake["watch"]
    newcomers = {
        name: {"values": values, "count": len(values), "last": len(values) - 1}
        for name, values in monitor.pop("newcomers").items()
    }
    evidence = {"newcomers": {"by_name": newcomers}}  # the rest begins empty
    state = {"encoder": encoder, "labels": labels, "monitor": monitor, "choice": choice}
    return state | {"evidence": evidence, "is_numeric": False}


def _committee(old: State | None) -> State | None:
    """The long kNN leaves its weight to the shorter ones, and the two regressions become one."""
    if not old:
        return None
    former = old["stack"]["weights"].tolist()
    short, medium, sharp, smooth, sample, *mixes, slow, fast, network, forest = former
    long, linear = (sharp + smooth) / 2, math.copysign(abs(slow) + abs(fast) + 1e-9, slow + fast)
    weights = [short + long, medium + long, sample, *mixes, 0, network, 0, forest, linear]
    output = slow / linear * old["slow"]["output"] + fast / linear * old["fast"]["output"]
    return {
        "forest": {name: trees[:6] for name, trees in old["forest"].items()},
        "linear": old["fast"] | {"output": output},
        "mixes": old["mixes"][[0, 1, 1]],
        "prompt": _stack(weights, [0.03] * 10, 3e-5),
        "stale": _stack(_STALE_WEIGHTS, [0.015] * 10, 4e-6),
        "stale_lead": np.zeros(1),
        "by_stale": False,
    }


def _stack(weights: list[float], variances: list[float], wander: float) -> State:
    return {"weights": np.array(weights), "covariance": np.diag(variances), "wander": wander}


def _engine(engine: State) -> State:
    """The scan and an episode's reference are left out, to be learnt from the stored rows."""
    watch, episode = engine.pop("watch"), engine["episode"]
    since = watch["last_change"]
    predictor = engine["predictor"]
    predictor |= {"rehearsals": 2, "committee": _committee(predictor["committee"])}
    engine["progress"]["staleness"] = {"behind": 0.0, "affordable_at": 0}
    pending = {"tags": np.zeros((0, 6), np.int64), "scores": np.zeros((11, 0, 4), np.float32)}
    variances = [0.0003] * 3 + [0.005] * 2 + [0.0003] * 5
    late = _stack([0.1] * 3 + [0.0] * 3 + [0.1] * 4 + [1], [*variances, 0], 1e-7)
    engine["lateness"] = {"stack": late, "late_share": 0.0, "records": pending}
    engine["served"] = None
    engine["monitor"] = {"scan": None, "last_change": since, "judged_at": 0, "failed_at": 0}
    paper = {"test": watch["test"], "start": 0, "suspects": watch["suspects"]}
    engine["monitor"] |= {"suspended_until": 0, "paper": paper, "scores": None}
    alarms = [each["alarm"] for each in (*watch["suspects"], episode) if each]
    for holder in (paper, *alarms):
        grid = holder["test"]["grid"]
        grid["margin_edges"] = grid.pop("lead_edges")
    for alarm in alarms:
        alarm["trial"] = None
    engine["detectors"] = {"aadd": {"since": since, "scores": [], "aadd": watch["aadd"]}}
    if episode:
        alarm, previous = episode["alarm"], episode["previous"]
        count = len(previous["labels"])
        episode |= {"reference": None, "evidence": 0.0, "backing": 0.0}
        episode["checked"] = episode["tried_from"] = episode["opened"]
        episode["concept_start"] = alarm["onset"] - count
        episode["previous"] = {
            "columns": np.vstack([np.zeros((2, count), np.float32), previous["columns"]]),
            "risks": np.zeros(count, np.float32),
            "labels": previous["labels"].astype(np.int32),
            "positions": np.arange(alarm["onset"] - count, alarm["onset"]),
        }
    return engine
