"""The server's figures in Prometheus's form. They are put together only when they are asked for."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tuppence import __version__
from tuppence.money import NANO
from tuppence.server.monitoring.routes import OTHER
from tuppence.server.monitoring.watching import BUCKETS_S, RequestWatch
from tuppence.store.vitals import SpentToday, Vitals

MAX_PAIRS = 100  # of a workflow and a model. Clients choose the names of traced apps and of models
MAX_BUDGETS = 100


class _Snapshot(Collector):
    def __init__(self, watch: RequestWatch, vitals: Vitals | None) -> None:
        self._watch, self._vitals = watch, vitals

    def collect(self) -> Iterator[Metric]:
        yield _gauge("build_info", "The version that is running.", [(__version__, 1)], "version")
        yield from _of_requests(self._watch)
        yield _gauge("store_up", "Whether the store could be read.", [(self._vitals is not None,)])
        if self._vitals:
            yield from _of_the_store(self._vitals)


def exposition(watch: RequestWatch, vitals: Vitals | None) -> bytes:
    """A registry of its own keeps out whatever a workflow's functions register."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Snapshot(watch, vitals))
    return generate_latest(registry)


def _of_requests(watch: RequestWatch) -> Iterator[Metric]:
    labels = ["method", "route", "status"]
    requests = CounterMetricFamily("tuppence_requests", "Requests that have ended.", labels=labels)
    for (method, route, status), count in watch.requests.items():
        requests.add_metric([method, route, str(status)], count)
    yield requests
    name, bounds = "tuppence_request_duration_seconds", [*map(str, map(float, BUCKETS_S)), "+Inf"]
    durations = HistogramMetricFamily(name, "From a request's start to its reply's end.", labels=["route"])
    for route, taken in watch.durations.items():
        durations.add_metric([route], [*zip(bounds, accumulate(taken.counts), strict=True)], taken.seconds)
    yield durations
    yield _gauge("requests_in_flight", "Requests that are being answered.", [(watch.in_flight,)])
    dropped = watch.log.dropped if watch.log else 0
    yield CounterMetricFamily(
        "tuppence_log_lines_dropped", "Lines that the log's reader did not take.", dropped
    )


def _of_the_store(vitals: Vitals) -> Iterator[Metric]:
    spent, by = vitals.spent[:MAX_PAIRS], ("workflow", "model")
    if rest := vitals.spent[MAX_PAIRS:]:  # every real model's name has a colon, so this pair is no other's
        spent.append(SpentToday(OTHER, OTHER, *map(sum, zip(*(row[2:] for row in rest), strict=True))))
    priced = [(*row[:2], row.cost / NANO) for row in spent if row.cost or not row.unpriced]
    yield _gauge("today_cost_usd", "The known cost of today's calls (UTC).", priced, *by)
    for name, field, meaning in (
        ("calls", "calls", "Today's calls to models."),
        ("unpriced_calls", "unpriced", "Today's calls whose cost is not fully known."),
        ("estimated_calls", "estimated", "Today's calls that were charged at their worst case."),
        ("input_tokens", "input_tokens", "Today's input tokens."),
        ("output_tokens", "output_tokens", "Today's output tokens."),
    ):
        yield _gauge(f"today_{name}", meaning, [(*row[:2], getattr(row, field)) for row in spent], *by)
    yield _gauge("held_usd", "Set aside for calls in flight.", [(vitals.held / NANO,)])
    fullest = sorted(vitals.budgets.items(), key=lambda item: -item[1])[:MAX_BUDGETS]
    yield _gauge("budget_used_ratio", "The share of a budget that is spent.", fullest, "budget")
    yield _gauge("runs", "Runs that have not ended.", vitals.runs.items(), "status")
    yield _gauge("webhooks_undelivered", "Messages that are still to be sent.", [(vitals.undelivered,)])


def _gauge(name: str, meaning: str, rows: Iterable[Sequence[str | float]], *labels: str) -> Metric:
    """Each row has the labels' values, and then the figure."""
    gauge = GaugeMetricFamily(f"tuppence_{name}", meaning, labels=labels)
    for *values, figure in rows:
        gauge.add_metric([*map(str, values)], float(figure))
    return gauge
