"""The formats that come with fabriclog, in the order in which they are asked about a file."""

from typing import Any

from fabriclog.producers.importers.fabric import (
    iblinkinfo,
    ibnetdiscover,
    ibqueryerrors,
    nvidia_smi,
    nvlink_status,
)
from fabriclog.producers.importers.format import Format
from fabriclog.producers.importers.generic import avro_files, event_lines, tables
from fabriclog.producers.importers.kernel import logs as kernel
from fabriclog.producers.importers.kubernetes import dumps as kubernetes
from fabriclog.producers.importers.kv import recordings as kv_events
from fabriclog.producers.importers.kv import tensorrt
from fabriclog.producers.importers.prometheus import queries as prometheus_query
from fabriclog.producers.importers.prometheus import scrapes as prometheus
from fabriclog.producers.importers.slurm import (
    controller_log,
    sacct,
    sacct_json,
    sacctmgr,
    scontrol_jobs,
    scontrol_nodes,
)
from fabriclog.producers.importers.slurm import topology as slurm_topology
from fabriclog.producers.importers.traces import alibaba, infinitehbd, mooncake, shiviz
from fabriclog.producers.importers.training import flight_recorder, job_output

FORMATS: tuple[Format[Any], ...] = (
    avro_files.FORMAT,
    alibaba.FORMAT,
    infinitehbd.FORMAT,
    mooncake.FORMAT,
    flight_recorder.FORMAT,
    controller_log.FORMAT,
    job_output.FORMAT,
    kv_events.FORMAT,
    tensorrt.FORMAT,
    prometheus_query.FORMAT,
    sacct_json.FORMAT,
    scontrol_jobs.FORMAT,
    scontrol_nodes.FORMAT,
    kubernetes.FORMAT,
    sacct.FORMAT,
    sacctmgr.FORMAT,
    slurm_topology.FORMAT,
    ibnetdiscover.FORMAT,
    iblinkinfo.FORMAT,
    ibqueryerrors.FORMAT,
    nvidia_smi.FORMAT,
    nvlink_status.FORMAT,
    prometheus.FORMAT,
    event_lines.FORMAT,
    tables.ALLOCATIONS,
    tables.FAULTS,
    kernel.FORMAT,
    shiviz.FORMAT,
)
