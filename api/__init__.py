"""The flight recorder of a disaggregated GPU cluster.

with fabriclog.producer("sched") as events:
    events.allocation_granted("a9", [{"resource": "node-3/gpu0", "gpu_milli": 1000}])

with fabriclog.open() as recorder, recorder.at("head") as state:
    print(state.sql("SELECT * FROM allocations"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    from fabriclog.replay.state import State
    from fabriclog.replay.steps import EventFilter
    from fabriclog.replay.subscription import Subscription
    from fabriclog.subscribing import subscribe
    from fabriclog.writing import producer

# These load Arrow or DuckDB, which `fabriclog --help` must not wait for.
_LOADED_ON_USE = {
    "EventFilter": "fabriclog.replay.steps",
    "ImportReport": "fabriclog.importing",
    "Producer": "fabriclog.producers.producer",
    "Recorder": "fabriclog.recorder",
    "State": "fabriclog.replay.state",
    "Subscription": "fabriclog.replay.subscription",
    "copy_log": "fabriclog.copying",
    "import_files": "fabriclog.importing",
    "open": "fabriclog.recorder",
    "producer": "fabriclog.writing",
    "subscribe": "fabriclog.subscribing",
}

__all__ = [
    "Epoch",
    "EventFilter",
    "EventId",
    "FabriclogError",
    "HomeNotFound",
    "ImportReport",
    "IncompleteCut",
    "InvalidEvent",
    "InvalidInput",
    "LogDamaged",
    "LogError",
    "LogUnavailable",
    "Producer",
    "Recorder",
    "State",
    "StoreError",
    "Subscription",
    "copy_log",
    "import_files",
    "open",
    "producer",
    "subscribe",
]


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'fabriclog' has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name]), name)


def __dir__() -> list[str]:
    return __all__
