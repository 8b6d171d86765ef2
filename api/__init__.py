"""The flight recorder of a disaggregated GPU cluster.

with fabriclog.producer("sched") as events:
    events.allocation_granted("a9", [{"resource": "node-3/gpu0", "gpu_milli": 1000}])

with fabriclog.open() as recorder, recorder.at("head") as state:
    print(state.sql("SELECT * FROM allocations"))
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fabriclog.moved import MovedModules
from fabriclog.schemas.errors import (
    FabriclogError,
    HomeNotFound,
    IncompleteCut,
    InvalidEvent,
    InvalidInput,
    LogDamaged,
    LogError,
    LogUnavailable,
    StoreError,
)
from fabriclog.schemas.ids import Epoch, EventId

if TYPE_CHECKING:
    from fabriclog.operations.copy import copy_log
    from fabriclog.operations.diagnose import diagnose
    from fabriclog.operations.import_files import ImportReport, import_files
    from fabriclog.operations.kv_index import KvIndex, kv_index
    from fabriclog.operations.open_producer import producer
    from fabriclog.operations.prune import Pruned
    from fabriclog.operations.recorder import Recorder, open
    from fabriclog.operations.salvage import salvage_log
    from fabriclog.operations.send_spools import SentSpools, send_spools
    from fabriclog.operations.simulate import Simulated, simulate
    from fabriclog.operations.spools import WaitingSpool, list_spools
    from fabriclog.operations.subscribe import subscribe
    from fabriclog.producers.live.producer import Producer
    from fabriclog.replay.detectors.detector import Finding
    from fabriclog.replay.exports.export import Exported
    from fabriclog.replay.postmortem.answers import (
        Cause,
        Entry,
        History,
        HostAction,
        Hosts,
        Impact,
        Incident,
        Incidents,
        JobLoss,
        LostWork,
        Why,
    )
    from fabriclog.replay.postmortem.job_diagnosis import JobDiagnosis, OutputLine
    from fabriclog.replay.reports.report import Assumptions, Report
    from fabriclog.replay.state import State
    from fabriclog.replay.steps import EventFilter
    from fabriclog.subscription.kv_prefixes import PrefixMatch
    from fabriclog.subscription.subscription import Subscription

sys.meta_path.insert(0, MovedModules())

# These load Arrow or DuckDB, which `fabriclog --help` must not wait for.
_LOADED_ON_USE = {
    "Assumptions": "fabriclog.replay.reports.report",
    "Cause": "fabriclog.replay.postmortem.answers",
    "Entry": "fabriclog.replay.postmortem.answers",
    "EventFilter": "fabriclog.replay.steps",
    "Exported": "fabriclog.replay.exports.export",
    "Finding": "fabriclog.replay.detectors.detector",
    "History": "fabriclog.replay.postmortem.answers",
    "Impact": "fabriclog.replay.postmortem.answers",
    "ImportReport": "fabriclog.operations.import_files",
    "HostAction": "fabriclog.replay.postmortem.answers",
    "Hosts": "fabriclog.replay.postmortem.answers",
    "Incident": "fabriclog.replay.postmortem.answers",
    "Incidents": "fabriclog.replay.postmortem.answers",
    "KvIndex": "fabriclog.operations.kv_index",
    "PrefixMatch": "fabriclog.subscription.kv_prefixes",
    "LostWork": "fabriclog.replay.postmortem.answers",
    "JobLoss": "fabriclog.replay.postmortem.answers",
    "Producer": "fabriclog.producers.live.producer",
    "JobDiagnosis": "fabriclog.replay.postmortem.job_diagnosis",
    "OutputLine": "fabriclog.replay.postmortem.job_diagnosis",
    "Pruned": "fabriclog.operations.prune",
    "Recorder": "fabriclog.operations.recorder",
    "Report": "fabriclog.replay.reports.report",
    "SentSpools": "fabriclog.operations.send_spools",
    "Simulated": "fabriclog.operations.simulate",
    "State": "fabriclog.replay.state",
    "Subscription": "fabriclog.subscription.subscription",
    "WaitingSpool": "fabriclog.operations.spools",
    "Why": "fabriclog.replay.postmortem.answers",
    "copy_log": "fabriclog.operations.copy",
    "diagnose": "fabriclog.operations.diagnose",
    "import_files": "fabriclog.operations.import_files",
    "kv_index": "fabriclog.operations.kv_index",
    "list_spools": "fabriclog.operations.spools",
    "open": "fabriclog.operations.recorder",
    "producer": "fabriclog.operations.open_producer",
    "salvage_log": "fabriclog.operations.salvage",
    "send_spools": "fabriclog.operations.send_spools",
    "simulate": "fabriclog.operations.simulate",
    "subscribe": "fabriclog.operations.subscribe",
}

__all__ = [
    "Assumptions",
    "Cause",
    "Entry",
    "Epoch",
    "EventFilter",
    "EventId",
    "Exported",
    "FabriclogError",
    "Finding",
    "History",
    "HomeNotFound",
    "HostAction",
    "Hosts",
    "Impact",
    "ImportReport",
    "Incident",
    "Incidents",
    "IncompleteCut",
    "InvalidEvent",
    "InvalidInput",
    "JobDiagnosis",
    "JobLoss",
    "KvIndex",
    "LogDamaged",
    "LogError",
    "LogUnavailable",
    "LostWork",
    "OutputLine",
    "PrefixMatch",
    "Producer",
    "Pruned",
    "Recorder",
    "Report",
    "SentSpools",
    "Simulated",
    "State",
    "StoreError",
    "Subscription",
    "WaitingSpool",
    "Why",
    "copy_log",
    "diagnose",
    "import_files",
    "kv_index",
    "list_spools",
    "open",
    "producer",
    "salvage_log",
    "send_spools",
    "simulate",
    "subscribe",
]


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'fabriclog' has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name]), name)


def __dir__() -> list[str]:
    return __all__
