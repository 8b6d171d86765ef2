"""What hardware report."""

from typing import Any

from fabriclog.producers.importers.model import Format

FORMATS: tuple[Format[Any], ...] = ()
