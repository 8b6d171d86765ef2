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
    from fabriclog.copying import copy_log
    from fabriclog.importing import ImportReport, import_files
    from fabriclog.producers.producer import Producer
    from fabriclog.recorder import Recorder, open
    from fabriclog.replay.detectors.detector import Finding
    from fabriclog.replay.exports.exporting import Exported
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
    from fabriclog.replay.reports.reporting import Assumptions, Report
    from fabriclog.replay.state import State
    from fabriclog.replay.steps import EventFilter
    from fabriclog.replay.subscription import Subscription
    from fabriclog.salvaging import salvage_log
    from fabriclog.simulating import Simulated, simulate
    from fabriclog.subscribing import subscribe
    from fabriclog.writing import producer

sys.meta_path.insert(0, MovedModules())

# These load Arrow or DuckDB, which `fabriclog --help` must not wait for.
_LOADED_ON_USE = {
    "Assumptions": "fabriclog.replay.reports.reporting",
    "Cause": "fabriclog.replay.postmortem.answers",
    "Entry": "fabriclog.replay.postmortem.answers",
    "EventFilter": "fabriclog.replay.steps",
    "Exported": "fabriclog.replay.exports.exporting",
    "Finding": "fabriclog.replay.detectors.detector",
    "History": "fabriclog.replay.postmortem.answers",
    "Impact": "fabriclog.replay.postmortem.answers",
    "ImportReport": "fabriclog.importing",
    "HostAction": "fabriclog.replay.postmortem.answers",
    "Hosts": "fabriclog.replay.postmortem.answers",
    "Incident": "fabriclog.replay.postmortem.answers",
    "Incidents": "fabriclog.replay.postmortem.answers",
    "LostWork": "fabriclog.replay.postmortem.answers",
    "JobLoss": "fabriclog.replay.postmortem.answers",
    "Producer": "fabriclog.producers.producer",
    "Recorder": "fabriclog.recorder",
    "Report": "fabriclog.replay.reports.reporting",
    "Simulated": "fabriclog.simulating",
    "State": "fabriclog.replay.state",
    "Subscription": "fabriclog.replay.subscription",
    "Why": "fabriclog.replay.postmortem.answers",
    "copy_log": "fabriclog.copying",
    "import_files": "fabriclog.importing",
    "open": "fabriclog.recorder",
    "producer": "fabriclog.writing",
    "salvage_log": "fabriclog.salvaging",
    "simulate": "fabriclog.simulating",
    "subscribe": "fabriclog.subscribing",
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
    "JobLoss",
    "LogDamaged",
    "LogError",
    "LogUnavailable",
    "LostWork",
    "Producer",
    "Recorder",
    "Report",
    "Simulated",
    "State",
    "StoreError",
    "Subscription",
    "Why",
    "copy_log",
    "import_files",
    "open",
    "producer",
    "salvage_log",
    "simulate",
    "subscribe",
]


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'fabriclog' has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name]), name)


def __dir__() -> list[str]:
    return __all__
