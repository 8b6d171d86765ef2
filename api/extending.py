"""What a site needs to add a format, a detector or a collector. See docs/extending.md."""

from fabriclog.producers.collectors.command import CollectorCommand, Help
from fabriclog.producers.collectors.poll_loop import polling_collector
from fabriclog.producers.collectors.session import Collector, Recording, Unreachable
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.options import CLUSTER, HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import json_rows, table_rows
from fabriclog.producers.importers.simple_formats import line_format, table_format
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, Settings, Threshold

__all__ = [
    "CLUSTER",
    "HOST",
    "OBSERVED_AT",
    "TZ",
    "Collector",
    "CollectorCommand",
    "Context",
    "Detector",
    "Draft",
    "Format",
    "Harm",
    "Help",
    "ImportContext",
    "ImportOption",
    "Input",
    "ParsedFile",
    "Recording",
    "Row",
    "Settings",
    "Threshold",
    "Unreachable",
    "draft",
    "json_rows",
    "line_format",
    "natural_key",
    "polling_collector",
    "table_format",
    "table_rows",
]
