"""Queries, and the kinds of panel, variable and annotation."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
TOPIC = 'topic="$topic"'
HARMFUL = "harmful_extensions_total"
FAULTS = "input_episodes_total"
STREAM = f'{TOPIC}, stream=~"$stream"'


def of_topic(metric: str, *labels: str) -> str:
    return f"cmdrift_{metric}{{{', '.join((TOPIC, *labels))}}}"


def of_streams(metric: str) -> str:
    return f"cmdrift_{metric}{{{STREAM}}}"


def rate(metric: str, by: str, *labels: str) -> str:
    return f"sum by ({by}) (rate({of_topic(metric, *labels)}[$__rate_interval]))"


def episodes(span: str, *labels: str, by: str = "", metric: str = "episodes_total") -> str:
    return f"round(sum by ({by}) (increase({of_topic(metric, *labels)}[{span}])))"


def quantile(share: float, histogram: str, by: str = "topic") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', f'le, {by}')})"


def of_workers(expression: str) -> str:
    """A process metric has no topic, so it is matched to the topic's workers."""
    return f"sum by (instance) ({expression} and on (job, instance) {of_topic('ready')})"


def headline(
    title: str,
    help: str,
    unit: str,
    query: str | dict[str, str],
    colour: str = "text",
    **from_value: float,
) -> stat.Panel:
    """A number, or some by name. Each has `colour` until it reaches a value in `from_value`."""
    queries = _queries({"": query} if isinstance(query, str) else query)
    steps = [models.Threshold(value, name) for name, value in from_value.items()]
    thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return (
        stat.Panel()
        .title(title)
        .description(help)
        .datasource(SOURCE)
        .targets([each.instant() for each in queries])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(thresholds.steps([models.Threshold(None, colour), *steps]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .unit(unit)
        .span(3)
        .height(4)
    )


def chart(title: str, help: str, unit: str, by_legend: dict[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .description(help)
        .datasource(SOURCE)
        .targets(list(_queries(by_legend)))
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .unit(unit)
        .span(8)
        .height(8)
    )


def _queries(by_legend: dict[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(chr(ord("A") + at)).expr(query).legend_format(name)
        for at, (name, query) in enumerate(by_legend.items())
    ]


def each_stream(metric: str, legend: str = "{{stream}}") -> dict[str, str]:
    return {legend: f"avg by (stream) ({of_streams(metric)})"}


def each_partition(metric: str) -> dict[str, str]:
    return {"partition {{partition}}": f"max by (partition) ({of_topic(metric)})"}


def sparse(panel: timeseries.Panel) -> timeseries.Panel:
    """For values that exist only when something happened, which a line would not show."""
    return panel.draw_style(styles.GraphDrawStyle.POINTS).point_size(6).no_value("None").min(0)


def variable(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
    )


def marks(
    name: str, colour: str, *labels: str, metric: str = "episodes_total"
) -> dashboard.AnnotationQuery:
    query = episodes("$__rate_interval", *labels, by="kind, status", metric=metric)
    return dashboard.AnnotationQuery().name(name).datasource(SOURCE).icon_color(colour).expr(query)
