"""What hardware and its drivers report: kernel logs, fabric dumps and collectives."""

from typing import Any

from fabriclog.producers.importers.hardware import kernel
from fabriclog.producers.importers.model import Format

FORMATS: tuple[Format[Any], ...] = (kernel.FORMAT,)
