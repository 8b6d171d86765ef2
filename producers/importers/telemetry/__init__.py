"""What inference engines and exporters report."""

from typing import Any

from fabriclog.producers.importers.model import Format

FORMATS: tuple[Format[Any], ...] = ()
