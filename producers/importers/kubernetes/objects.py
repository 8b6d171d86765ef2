"""Reads the few fields of Kubernetes objects that are kept. No other value leaves this module."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.schemas.errors import InvalidEvent

KINDS = ("Pod", "Node", "ResourceClaim", "ResourceSlice")

_QUANTITY = re.compile(
    r"\+?([0-9]{1,24}\.?[0-9]{0,12}|\.[0-9]{1,12})(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,2}))?"
)
_SCALES = {"n": -3, "u": -2, "m": -1, "k": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}
_WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_MIG = re.compile(r"nvidia\.com/mig-([1-7])g\..*")
_MIG_SLICES = 7


class Fields:
    """A JSON object in which anything may be absent. What is there must be of its type."""

    def __init__(self, file: Input, line: int, values: object, path: str = "") -> None:
        self.where = file.where(line)
        self._file, self._line, self._path = file, line, path
        if not isinstance(values, dict | None):
            raise InvalidEvent(path.rstrip(".") or None, "must be an object", self.where)
        self.values: dict[str, Any] = values or {}

    def __bool__(self) -> bool:
        return bool(self.values)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self._file, self._line, self.values.get(key), f"{self._path}{key}.")

    def each(self, key: str) -> Iterator["Fields"]:
        if not isinstance(items := self.values.get(key) or [], list):
            raise self._error(key, "must be a list")
        return (Fields(self._file, self._line, item, f"{self._path}{key}[].") for item in items)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if isinstance(value, dict | list):
            raise self._error(key, "must be text")
        return None if value is None else str(value).strip() or None

    def name(self, key: str) -> str:
        if (text := self.text(key)) is None:
            raise self._error(key, "is missing")
        return text

    def is_true(self, key: str) -> bool:
        return (self.text(key) or "").lower() == "true"

    def time(self, key: str) -> int | None:
        text = self.text(key)
        if text is None or text.startswith("0001-"):
            return None
        return Row(self._file, self._line, {key.lower(): text}).time(key)

    def quantity(self, key: str) -> Decimal:
        if not (match := _QUANTITY.fullmatch(text := self.text(key) or "0")):
            raise self._error(key, f"{text[:40]!r} is not a quantity such as 2, 500m or 64Gi")
        number, suffix, exponent = match.groups("")
        if suffix.endswith("i"):
            return Decimal(number) * Decimal(1024) ** ("KMGTPE".index(suffix[0]) + 1)
        return Decimal(number).scaleb(int(exponent or 3 * _SCALES.get(suffix, 0)))

    def amounts(self) -> dict[str, int]:
        """A list of resources as our quantities, without the zeros."""
        gpus = sum(map(self.quantity, _WHOLE_GPUS), Decimal(0)) * 1000
        for name in self.values:
            if mig := _MIG.fullmatch(name):
                gpus += self.quantity(name) * (int(mig[1]) * 1000 // _MIG_SLICES)
        found = {
            "gpu_milli": gpus,
            "cpu_milli": self.quantity("cpu") * 1000,
            "bytes": self.quantity("memory"),
        }
        return {name: round(amount) for name, amount in found.items() if amount}

    def _error(self, key: str, cause: str) -> InvalidEvent:
        return InvalidEvent(f"{self._path}{key}", cause, self.where)


def pod_amounts(spec: Fields) -> dict[str, int]:
    """What the scheduler sets aside: the most that the pod needs at any stage of its life."""

    def needs(container: Fields) -> dict[str, int]:
        return (
            container["resources"]["limits"].amounts()
            | container["resources"]["requests"].amounts()
        )

    def total(parts: list[dict[str, int]]) -> dict[str, int]:
        return {name: sum(part.get(name, 0) for part in parts) for part in parts for name in part}

    stages, sidecars = [], []
    for container in spec.each("initContainers"):
        if container.text("restartPolicy") == "Always":
            sidecars.append(needs(container))
        else:
            stages.append(total([*sidecars, needs(container)]))
    stages.append(total([*sidecars, *map(needs, spec.each("containers"))]))
    most = {name: max(stage.get(name, 0) for stage in stages) for name in total(stages)}
    return total([most | needs(spec), spec["overhead"].amounts()])
