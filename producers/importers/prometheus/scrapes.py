"""Saved scrapes of dcgm-exporter and node_exporter."""

from collections.abc import Iterator
from itertools import groupby

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    PastEvents,
)
from fabriclog.producers.importers.namesakes import JobNames
from fabriclog.producers.importers.options import HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.prometheus.exposition import Scrape, read_scrapes, recognises
from fabriclog.producers.importers.prometheus.labels import host_of
from fabriclog.producers.importers.prometheus.readings import NAME, Readings
from fabriclog.producers.importers.state_changes import UNLIKE_AT_ONE_TIME


def parse(file: Input) -> Iterator[Scrape]:
    untimed = 0
    for scrape in read_scrapes(file):
        if scrape.time is None and untimed:
            file.warn("it has several scrapes and no times, so they are put a microsecond apart")
        untimed += scrape.time is None
        start = (file.options.observed_at or 0) + untimed - 1
        yield _with_host(file, scrape if scrape.time is not None else scrape._replace(time=start))
    if untimed and file.options.observed_at is None:
        file.warn("a scrape has no time, and is put at time 0; --observed-at gives one")


def _with_host(file: Input, scrape: Scrape) -> Scrape:
    """The scrape, with the host in the file's name where its labels have none."""
    if file.options.host or any(host_of(one.labels, {}) for one in scrape.series):
        return scrape
    if not (host := file.host()):
        return scrape
    series = [one._replace(labels=one.labels | {"node": host}) for one in scrape.series]
    return scrape._replace(series=series)


def relate(files: list[ParsedFile[Scrape]], context: ImportContext) -> Iterator[Draft]:
    scrapes = sorted(
        ((scrape.time or 0, file.name, scrape) for file in files for scrape in file.records),
        key=lambda one: one[0],
    )
    readings, host = Readings({}), context.options.host
    if scrapes:
        _recall(readings, context.history, scrapes[0][0])
    for time, name, scrape in scrapes:
        yield from readings.observe(name, scrape.series, time, host, has_xids=scrape.has_xids)
        labelled = (one.labels for one in scrape.series[:1] if not host)
        if any("hostname" in labels and not host_of(labels, {}) for labels in labelled):
            context.warn(
                f"{name}: Hostname is the exporter's own pod or container, and no other label "
                "names the machine, so its GPUs are in no host: give --host NAME"
            )
    if scrapes:
        readings.known.check_order(scrapes[-1][0], context)
    for _, same_time in groupby(scrapes, key=lambda one: one[0]):
        if _disagree([scrape for _, _, scrape in same_time]):
            context.warn(UNLIKE_AT_ONE_TIME)


def _disagree(scrapes: list[Scrape]) -> bool:
    """Whether they have unlike values of one series."""
    values: dict[object, str] = {}
    return len(scrapes) > 1 and any(
        values.setdefault((one.name, *one.labels.items()), str(one.value)) != str(one.value)
        for scrape in scrapes
        for one in scrape.series
    )


def _recall(readings: Readings, history: PastEvents, before: int) -> None:
    readings.known.recall(history, before)
    memory = readings.known.memory
    for event in readings.samples.recall(history, before):
        if event["name"] == "link_rate_gbps" and f"fault:{event['resource']}/link" not in memory:
            best = f"best:{event['resource']}"
            memory[best] = max(memory.get(best, 0), round(event["value"] / 8e-9))
    fields = ("resource", "kind", "parent", "aliases")
    for event in history.events("resource.declared", f"{NAME}/", fields):
        if event["kind"] == "nic":
            memory[f"port-host:{event['parent']}"] = True
        if event["time"] < before:
            memory.update((f"slot:{slot}", event["resource"]) for slot in event["aliases"] or ())
    for event in history.events("allocation.granted", f"{NAME}/", ("job", "tenant")):
        if event["tenant"] and "/" not in event["job"]:
            JobNames(memory).name(event["tenant"], event["job"], 0)


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, HOST, OBSERVED_AT))
