"""The formats that can be imported. A file goes to the first one that recognises it."""

from typing import Any

from fabriclog.producers.importers.fabric import ibnetdiscover, nvidia_smi
from fabriclog.producers.importers.format import Format
from fabriclog.producers.importers.generic import avro_files, event_lines, tables
from fabriclog.producers.importers.kernel import logs as kernel
from fabriclog.producers.importers.kubernetes import dumps as kubernetes
from fabriclog.producers.importers.kv import recordings as kv_events
from fabriclog.producers.importers.prometheus import scrapes as prometheus
from fabriclog.producers.importers.pytorch import flight_recorder
from fabriclog.producers.importers.slurm import sacct, sacctmgr
from fabriclog.producers.importers.slurm import topology as slurm_topology
from fabriclog.producers.importers.traces import alibaba, infinitehbd, mooncake, shiviz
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
