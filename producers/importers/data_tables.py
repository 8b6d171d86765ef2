"""Reads the tables of codes and names that lie beside the parsers, as TOML files."""

import tomllib
from importlib.resources import files
from typing import Any


def data_table(package: str | None, name: str) -> dict[str, Any]:
    return tomllib.loads((files(package or "") / f"{name}.toml").read_text(encoding="utf-8"))
