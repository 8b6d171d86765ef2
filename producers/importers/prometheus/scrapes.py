"""Saved scrapes of dcgm-exporter and node_exporter."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    PastEvents,
)
from fabriclog.producers.importers.options import HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.prometheus.exposition import Scrape, read_scrapes, recognises
from fabriclog.producers.importers.prometheus.readings import NAME, Readings


def parse(file: Input) -> Iterator[Scrape]:
    untimed = 0
    for scrape in read_scrapes(file):
        if scrape.time is None and untimed:
            file.warn("it has several scrapes and no times, so they are put a microsecond apart")
        untimed += scrape.time is None
        start = (file.options.observed_at or 0) + untimed - 1
        yield scrape if scrape.time is not None else scrape._replace(time=start)
    if untimed and file.options.observed_at is None:
        file.warn("a scrape has no time, and is put at time 0; --observed-at gives one")


def relate(files: list[ParsedFile[Scrape]], context: ImportContext) -> Iterator[Draft]:
    scrapes = sorted(
        ((scrape.time or 0, file.name, scrape) for file in files for scrape in file.records),
        key=lambda one: one[0],
    )
    readings = Readings({})
    if scrapes:
        _recall(readings, context.history, scrapes[0][0])
    for time, name, scrape in scrapes:
        yield from readings.observe(name, scrape.series, time, context.options.host)


def _recall(readings: Readings, history: PastEvents, before: int) -> None:
    readings.known.recall(history, before)
    memory = readings.known.memory
    for event in history.events("metric.sampled", f"{NAME}/", ("resource", "name", "value")):
        if event["time"] < before:
            memory[f"value:{event['resource']} {event['name']}"] = event["value"]
            if (
                event["name"] == "link_rate_gbps"
                and f"fault:{event['resource']}/link" not in memory
            ):
                best = f"best:{event['resource']}"
                memory[best] = max(memory.get(best, 0), round(event["value"] / 8e-9))
    for event in history.events("resource.declared", f"{NAME}/", ("resource", "aliases")):
        if event["time"] < before:
            memory.update((f"slot:{slot}", event["resource"]) for slot in event["aliases"] or ())


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, HOST, OBSERVED_AT))
