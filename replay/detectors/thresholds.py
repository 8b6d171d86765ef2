"""The detectors' thresholds: the defaults in thresholds.toml, under a user's own."""

import math
import os
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import open_text

Thresholds = dict[str, dict[str, float]]
Config = str | os.PathLike[str] | Mapping[str, Mapping[str, float]] | None


def default_text() -> str:
    return (files("fabriclog.replay.detectors") / "thresholds.toml").read_text(encoding="utf-8")


def read_thresholds(config: Config = None) -> Thresholds:
    """`config` is a TOML file, or its tables as a mapping."""
    thresholds: Thresholds = tomllib.loads(default_text())
    if config is None:
        return thresholds
    where = "config" if isinstance(config, Mapping) else os.fspath(config)
    for kind, values in (config if isinstance(config, Mapping) else _read(where)).items():
        if kind not in thresholds or not isinstance(values, Mapping):
            tables = ", ".join(f"[{name}]" for name in thresholds)
            raise InvalidInput(f"{where}: {kind!r} is not one of the tables {tables}")
        for name, value in values.items():
            if name not in thresholds[kind]:
                known = ", ".join(thresholds[kind])
                raise InvalidInput(f"{where}: [{kind}] has no {name!r}, only {known}")
            if problem := _problem(name, value, thresholds[kind][name]):
                raise InvalidInput(f"{where}: [{kind}] {name} must be {problem}, not {value!r}")
            thresholds[kind][name] = value
    return thresholds


def _read(path: str) -> dict[str, Any]:
    with open_text(path) as lines:
        try:
            return tomllib.loads("".join(lines))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInput(f"{path} is not TOML: {error}") from None


def _problem(name: str, value: object, default: float) -> str | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**53:
        return "a number above 0"
    if isinstance(default, int) and value != math.floor(value):
        return "a whole number"
    if name in ("share", "loss_ratio") and value > 1:
        return "a fraction up to 1"
    return "above 1" if name == "factor" and value <= 1 else None
