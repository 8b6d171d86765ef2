"""The formats that can be imported. A file goes to the first one that recognises it."""

from typing import Any

from fabriclog.producers.importers import (
    alibaba,
    avro_files,
    event_lines,
    infinitehbd,
    mooncake,
    shiviz,
)
from fabriclog.producers.importers.hardware import (
    flight_recorder,
    ibnetdiscover,
    kernel,
    nvidia_smi,
)
from fabriclog.producers.importers.model import Format
from fabriclog.producers.importers.schedulers import (
    kubernetes,
    sacct,
    sacctmgr,
    slurm_topology,
    tables,
)
from fabriclog.producers.importers.telemetry import kv_events, prometheus
from fabriclog.schemas.errors import InvalidInput

_IN_ORDER: tuple[Format[Any], ...] = (
    avro_files.FORMAT,
    alibaba.FORMAT,
    infinitehbd.FORMAT,
    mooncake.FORMAT,
    flight_recorder.FORMAT,
    kv_events.FORMAT,
    kubernetes.FORMAT,
    sacct.FORMAT,
    sacctmgr.FORMAT,
    slurm_topology.FORMAT,
    ibnetdiscover.FORMAT,
    nvidia_smi.FORMAT,
    prometheus.FORMAT,
    event_lines.FORMAT,
    tables.ALLOCATIONS,
    tables.FAULTS,
    kernel.FORMAT,
    shiviz.FORMAT,
)
BINARY_FORMATS = {
    flight_recorder.PICKLE_MAGIC: flight_recorder.pickle_as_json,
    avro_files.MAGIC: avro_files.as_json_lines,
}
FORMATS = {one.name: one for one in _IN_ORDER}


def format_named(name: str) -> Format[Any]:
    if name.lower() not in FORMATS:
        raise InvalidInput(f"{name!r} is not a format; there are {', '.join(FORMATS)}")
    return FORMATS[name.lower()]
