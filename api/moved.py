"""Keeps the modules that released programs import from importable, wherever their code is now."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# From a module of a release to the one that took its place, both below `fabriclog`.
_MOVED = {
    "copying": "operations.copy",
    "importing": "operations.import_files",
    "producers.appending": "producers.append.append_lines",
    "producers.collectors.kv": "producers.collectors.kv_events.collector",
    "producers.collectors.recording": "producers.collectors.session",
    "producers.importers.reading": "producers.importers.files",
    "producers.producer": "producers.live.producer",
    "producers.simulator.scenarios": "producers.simulator.rack.scenarios",
    "projections.cut": "projections.store.cut",
    "projections.projector": "projections.pipeline.projector",
    "projections.snapshot": "projections.query.snapshot",
    "recorder": "operations.recorder",
    "replay.causality": "replay.cuts.causality",
    "replay.checkpoints": "replay.cuts.checkpoints",
    "replay.coverage": "replay.cuts.coverage",
    "replay.detectors.case": "replay.detectors.detector",
    "replay.exports.exporting": "replay.exports.export",
    "replay.lookup": "replay.cuts.lookup",
    "replay.positions": "replay.cuts.positions",
    "replay.reports.reporting": "replay.reports.report",
    "replay.subscription": "subscription.subscription",
    "replay.verification": "replay.cuts.verification",
    "salvaging": "operations.salvage",
    "subscribing": "operations.subscribe",
    "writing": "operations.open_producer",
}


class MovedModules(MetaPathFinder, Loader):
    """An import hook that answers an old module's name with the new module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "fabriclog" and rest in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = import_module(f"fabriclog.{_MOVED[name.partition('.')[2]]}")
