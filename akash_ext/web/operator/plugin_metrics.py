"""The plugins' own metrics, as `akash_ext_<plugin>_<name>`."""

import re
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.core import Metric as Family

from akash_ext.api.findings import Metric

MAX_SERIES = 2000
"""For each plugin: enough for one on every card of 250 nodes."""


def with_plugins_metrics(
    ours: list[Family], given: Mapping[str, Iterable[Metric]]
) -> Iterator[Family]:
    """A series is dropped if it is over the cap, is given twice, or has another's name."""
    help = "Series of a plugin that are over its cap, repeated or named as another's."
    dropped = GaugeMetricFamily("akash_ext_plugin_series_dropped", help, labels=["plugin"])
    ours = [*ours, dropped]
    taken = {family.name + end for family in ours for end in ("", "_total", "_created")}
    taken.update(sample.name for family in ours for sample in family.samples)
    for plugin, metrics in given.items():
        families: dict[str, Family] = {}
        series: set[object] = set()
        count = 0
        for metric in metrics:
            count += 1
            name = re.sub(r"\W", "_", f"akash_ext_{plugin}_{metric.name}", flags=re.ASCII)
            # To Prometheus an empty label is none.
            labels = {label: value for label, value in metric.labels.items() if value}
            key = name, frozenset(labels.items())
            if name not in taken and key not in series and len(series) < MAX_SERIES:
                series.add(key)
                if name not in families:
                    families[name] = GaugeMetricFamily(name, f"From the plugin {plugin}.")
                families[name].add_sample(name, labels, metric.value)
        dropped.add_metric([plugin], count - len(series))
        taken.update(families)
        yield from families.values()
    yield from ours
