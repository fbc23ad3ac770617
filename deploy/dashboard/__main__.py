"""Puts the dashboard together."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models

from deploy.dashboard.parts import FAULTS, HARMFUL, marks, of_topic, variable
from deploy.dashboard.rows import drift, headlines, labels, latency, model, traffic, workers
from deploy.dashboard.scores import scores

OUTPUT = Path(__file__).parents[2] / "helm/cmdrift/files/dashboard.json"


def build() -> dict[str, Any]:
    streams = variable("stream", of_topic("warmup_progress_ratio"))
    everything = models.VariableOption(text="All", value="$__all")
    board = (
        dashboard.Dashboard("cmdrift")
        .uid("cmdrift")
        .tags(["cmdrift", "kafka"])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("topic", "cmdrift_ready"))
        .with_variable(streams.multi(True).include_all(True).all_value(".*").current(everything))
        .annotation(marks("Changes", "red", 'kind="change"', 'status="confirmed"'))
        .annotation(marks("Harmful extensions", "orange", metric=HARMFUL))
        .annotation(marks("Input faults", "purple", 'status="confirmed"', metric=FAULTS))
        .annotation(marks("Extensions", "blue", 'kind="extension"', 'status="confirmed"'))
        .annotation(marks("All alarms", "yellow", 'status="opened"').enable(False))
    )
    for number in headlines():
        board.with_panel(number)
    rows = {
        "Is it drifting?": drift(),
        "Is the model good?": model(),
        "Is your own model good? By its score": scores(),
        "Do labels join?": labels(),
        "Are we keeping up?": traffic(),
        "Detection latency": latency(),
        "Workers": workers(),
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    # The SDK leaves panels unnumbered, and lacks these fields of a Prometheus annotation.
    for at, placed in enumerate(built["panels"], 1):
        placed["id"] = at
    for annotation in built["annotations"]["list"]:
        annotation |= {"titleFormat": "{{kind}} {{status}}", "tagKeys": "kind", "step": "5s"}
    return built


if __name__ == "__main__":
    OUTPUT.write_text(json.dumps(build(), indent=2, sort_keys=True) + "\n")
