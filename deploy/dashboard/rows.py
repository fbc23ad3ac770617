"""The panels, row by row."""

from grafana_foundation_sdk.builders import stat, timeseries

from deploy.dashboard.parts import (
    FAULTS,
    HARMFUL,
    chart,
    each_partition,
    each_stream,
    episodes,
    headline,
    of_streams,
    of_topic,
    of_workers,
    quantile,
    rate,
    sparse,
)


def headlines() -> list[stat.Panel]:
    return [
        headline(
            "Drifting? Changes in 15 min",
            "Confirmed episodes in which the labels' meaning moved, on the whole topic.",
            "none",
            episodes("15m", 'kind="change"', 'status="confirmed"'),
            "green",
            red=1,
        ),
        headline(
            "Harmful extensions",
            "Their events in 15 minutes. The model fails somewhere, and the cause can't be told.",
            "none",
            episodes("15m", metric=HARMFUL),
            "green",
            orange=1,
        ),
        headline(
            "Input faults",
            "Confirmed in 15 minutes. A field of the arriving records is unlike what it has been.",
            "none",
            episodes("15m", 'status="confirmed"', metric=FAULTS),
            "green",
            orange=1,
        ),
        headline(
            "Open episodes",
            "Alarms that are still being followed. Chance opens some; those close unconfirmed.",
            "none",
            f"sum({of_streams('open_episodes')})",
            "green",
            yellow=1,
        ),
        headline(
            "Model good? Accuracy",
            "Mean over the streams' last windows. Each row is predicted before it is learnt.",
            "percentunit",
            _with_balanced("{}accuracy_ratio"),
        ).no_value("No model, or no classes"),
        headline(
            "Your model's accuracy",
            "The same for your own model, if records carry its prediction.",
            "percentunit",
            _with_balanced("user_{}accuracy_ratio"),
        ).no_value("Not sent"),
        headline(
            "Keeping up? Lag",
            "Records not yet read, on all partitions.",
            "short",
            f"sum({of_topic('consumer_lag_records')})",
            "green",
            yellow=10_000,
            red=1_000_000,
        ),
        headline(
            "Workers ready",
            "Workers that have recovered their partitions and reach a broker.",
            "none",
            f"sum({of_topic('ready')}) or vector(0)",
            "red",
            green=1,
        ),
    ]


def _with_balanced(metric: str) -> dict[str, str]:
    prefixes = {"all rows": "", "balanced": "balanced_"}
    return {name: f"avg({of_streams(metric.format(each))})" for name, each in prefixes.items()}


def drift() -> list[timeseries.Panel]:
    closeness = f"{of_streams('detector_evidence')} / ({of_streams('detector_threshold')} > 0)"
    events = episodes("$__rate_interval", 'status!="closed"', by="kind, status, detector")
    harmful = episodes("$__rate_interval", by="status", metric=HARMFUL)
    faults = episodes("$__rate_interval", by="status", metric=FAULTS)
    panels = [
        chart(
            "Evidence, as a share of the threshold",
            "A detector alarms at 100%. A peak between two scrapes is not shown.",
            "percentunit",
            {"{{detector}}": f"max by (detector) ({closeness})"},
        ).axis_soft_max(1),
        sparse(
            chart(
                "Episodes",
                "Act on a change, and on an extension (new territory) if it is harmful.",
                "none",
                {
                    "{{kind}} {{status}} ({{detector}})": f"{events} > 0",
                    "harmful extension {{status}}": f"{harmful} > 0",
                },
            )
        ),
        chart(
            "Traffic inside the last region",
            "Share of the current window that the last drift touched.",
            "percentunit",
            each_stream("region_share_ratio"),
        ).min(0),
        sparse(
            chart(
                "Faults of the inputs",
                "Found before labels come. `cmdrift tail` and the log name the field.",
                "none",
                {"{{status}}": f"{faults} > 0"},
            )
        ),
    ]
    return [panel.span(12) for panel in panels]


def _numeric_error(metric: str, title: str) -> timeseries.Panel:
    lines = each_stream(metric) | each_stream(f"user_{metric}", "{{stream}}, yours")
    panel = chart(title, "Over each stream's last window, in the target's units.", "short", lines)
    return panel.no_value("No numeric target").min(0).span(12)


def model() -> list[timeseries.Panel]:
    return [
        chart(
            "Accuracy",
            "Over each stream's last window.",
            "percentunit",
            each_stream("accuracy_ratio") | each_stream("user_accuracy_ratio", "{{stream}}, yours"),
        )
        .max(1)
        .span(12),
        chart(
            "Balanced accuracy",
            "The mean of each class's recall, so a rare class counts as much as a common one.",
            "percentunit",
            each_stream("balanced_accuracy_ratio")
            | each_stream("user_balanced_accuracy_ratio", "{{stream}}, yours"),
        )
        .max(1)
        .span(12),
        _numeric_error("rmse", "RMSE of a numeric target"),
        _numeric_error("mae", "MAE of a numeric target"),
        chart("Model version", "The last published.", "none", each_stream("model_version")).span(
            12
        ),
        chart("Model age", "Since it was published.", "s", each_stream("model_age_seconds")).span(
            12
        ),
        chart(
            "Warm-up",
            "A stream has a model at 100%. Under label_wait it may stay at 0 for that long.",
            "percentunit",
            each_stream("warmup_progress_ratio"),
        )
        .min(0)
        .max(1),
        chart("Training sample", "Rows kept by the filter.", "short", each_stream("sample_rows")),
        chart(
            "Absent features",
            "Features that have had no value for a long run of rows. The log names them.",
            "none",
            each_stream("absent_features"),
        ).min(0),
    ]


def labels() -> list[timeseries.Panel]:
    def total(metric: str, *labels: str) -> str:
        return rate(metric, "topic", *labels)

    return [
        chart(
            "Labels",
            "A label joins when it meets its record. A record gets the default when its wait ends.",
            "rps",
            {
                "joined": total("joined_labels_total"),
                "default": total("default_labels_total"),
                "never came": total("dead_letters_total", 'cause="label_expired"'),
            },
        )
        .min(0)
        .span(12),
        chart(
            "Labels that were not learnt",
            "Late: its row was already learnt. Orphan: no record has its ID. Corrected: replaced.",
            "rps",
            {
                "late": total("records_total", 'outcome="late_label"'),
                "orphan": total("dead_letters_total", 'cause="orphan_label"'),
                "corrected": total("records_total", 'outcome="corrected_label"'),
            },
        )
        .min(0)
        .span(12),
        chart(
            "Waiting records",
            "They await a label, their turn or the end of warm-up. It rises for one label_wait.",
            "short",
            {"waiting": f"sum({of_topic('waiting_records')})"},
        )
        .min(0)
        .span(12),
        chart(
            "Disk for waiting records",
            "In each worker's TMPDIR, as of its last snapshots.",
            "bytes",
            {"{{instance}}": f"sum by (instance) ({of_topic('waiting_bytes')})"},
        )
        .min(0)
        .span(12),
    ]


def traffic() -> list[timeseries.Panel]:
    read = {"read": rate("records_read_total", "topic")}
    return [
        chart(
            "Records",
            "What was read, and what became of it.",
            "rps",
            read | {"{{outcome}}": rate("records_total", "outcome")},
        ),
        chart(
            "Lag",
            "Records not yet read. A merged stream counts all of its lag at partition 0.",
            "short",
            each_partition("consumer_lag_records"),
        ),
        chart(
            "Relay lag",
            "Messages between workers that are not yet applied. Each holds up to 2,000 records.",
            "short",
            each_partition("relay_lag_messages"),
        ).min(0),
        sparse(
            chart(
                "Dead letters",
                "The dead-letters topic holds each, with the field at fault.",
                "rps",
                {"{{cause}}": f"{rate('dead_letters_total', 'cause')} > 0"},
            )
        ),
        chart("Streams", "Streams held.", "short", each_partition("streams")),
        chart(
            "Evicted streams",
            "Streams dropped to stay within max_streams.",
            "cps",
            {"evicted": rate("evicted_streams_total", "topic")},
        ).min(0),
    ]


def latency() -> list[timeseries.Panel]:
    delivery = "detection_latency_seconds"
    return [
        sparse(
            chart(
                "Record to event",
                "From a record's timestamp to the delivery of its event, backlog included.",
                "s",
                {"p50": quantile(0.5, delivery), "p99": quantile(0.99, delivery)},
            )
        ),
        sparse(
            chart(
                "Onset to alarm, median rows",
                "Rows from the estimated start of a drift to its alarm.",
                "short",
                {"{{detector}}": quantile(0.5, "detection_delay_rows", "detector")},
            )
        ),
        chart(
            "One test, p99",
            "Compute time of one test.",
            "s",
            {"{{detector}}": quantile(0.99, "test_duration_seconds", "detector")},
        ),
    ]


def workers() -> list[timeseries.Panel]:
    recovery = f"max by (instance) ({of_topic('recovery_duration_seconds')})"
    return [
        chart(
            "Checkpoint age",
            "How long the oldest unsaved record has waited.",
            "s",
            each_partition("checkpoint_age_seconds"),
        ),
        chart(
            "Checkpoint size",
            "The last snapshot and its journal.",
            "bytes",
            each_partition("checkpoint_size_bytes"),
        ),
        chart("Last recovery", "From assignment to reading.", "s", {"{{instance}}": recovery}),
        chart(
            "CPU",
            "Near one core a worker is full. Add workers, or for one stream set sample_share.",
            "percentunit",
            {"{{instance}}": of_workers("rate(process_cpu_seconds_total[$__rate_interval])")},
        ).span(12),
        chart(
            "Memory",
            "Resident memory.",
            "bytes",
            {"{{instance}}": of_workers("process_resident_memory_bytes")},
        ).span(12),
    ]
