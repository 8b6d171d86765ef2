"""The thresholds of the detectors and of the rules for causes: their defaults, under a user's own."""

import math
import os
import tomllib
from collections.abc import Mapping
from typing import Any

from fabriclog.replay.detectors.detector import Threshold, installed_detectors
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import open_text

Thresholds = dict[str, dict[str, float]]
Config = str | os.PathLike[str] | Mapping[str, Mapping[str, float]] | None


_CAUSES = {
    "crash_minutes": Threshold(
        7.0, "A job that crashes does so within these minutes of the fault."
    ),
    "timeout_minutes": Threshold(
        35.0, "A job of several GPUs may hang for this long, until a collective times out."
    ),
    "hang_minutes": Threshold(
        90.0, "A job that surely lost a part may hang for this long, until someone ends it."
    ),
    "skew_minutes": Threshold(5.0, "By how much a host's clock may be wrong."),
}


def default_text() -> str:
    """The default thresholds as a TOML file, each with a comment."""
    lines = ["# A file given to --config needs only the values that it changes."]
    for kind, table in _tables().items():
        lines += ["", f"[{kind}]"]
        for name, threshold in table.items():
            lines += [f"# {threshold.about}", f"{name} = {threshold.default}"]
    return "\n".join(lines) + "\n"


def read_thresholds(config: Config = None) -> Thresholds:
    """The defaults, overridden by `config`: a TOML file, or its tables as a mapping."""
    thresholds = {
        kind: {name: threshold.default for name, threshold in table.items()}
        for kind, table in _tables().items()
    }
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


def _tables() -> dict[str, Mapping[str, Threshold]]:
    tables = {
        kind: each.thresholds for kind, each in installed_detectors().items() if each.thresholds
    }
    return {"causes": _CAUSES, **tables}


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
