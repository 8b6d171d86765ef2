"""Which series are recorded and under what names, from `series.toml`."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from fabriclog.producers.importers.data_tables import data_table

DCGM, INFINIBAND = "dcgm_", "node_infiniband_"
HOST_NAME = "node_uname_info"

PACKETS = ("port_packets_received_total", "port_packets_transmitted_total")
TRAFFIC = {
    "port_data_received_bytes_total": "receive_gbps",
    "port_data_transmitted_bytes_total": "transmit_gbps",
}
XID_COUNTS = ("dcgm_exp_xid_errors_count", "dcgm_exp_xid_errors_total")
HEALTH = "dcgm_exp_gpu_health_status"
_STATES = ("xid_errors", "row_remap_failure", "state_id", *XID_COUNTS, HEALTH)
_MANY_NAMES = 8

_TABLE = data_table(__package__, "series")
GAUGES: dict[str, tuple[str, float]] = _TABLE["gauges"]
_ERROR_WORDS = re.compile(_TABLE["error_words"], re.VERBOSE)
_NO_COUNTERS = re.compile(_TABLE["no_counters"])


class ErrorCounter(NamedTuple):
    """A count of errors. It is stuck once all its bits are set."""

    name: str
    bits: int = 64
    port: str | None = None


_COUNTERS = {series: ErrorCounter(**row) for series, row in _TABLE["counters"].items()}
PORT_COUNTERS = {one.port.lower(): one for one in _COUNTERS.values() if one.port}


def short_name(name: str) -> str:
    return name.removeprefix(INFINIBAND).removeprefix(f"{DCGM}fi_dev_")


@lru_cache(maxsize=4096)
def error_counter(short: str) -> ErrorCounter | None:
    """The counter that a series is, by its short name. None if it counts no errors."""
    if short in _COUNTERS:
        return _COUNTERS[short]
    if _ERROR_WORDS.search(short) and not _NO_COUNTERS.search(short):
        return ErrorCounter(short.removesuffix("_total"))
    return None


@lru_cache(maxsize=4096)
def is_recorded(name: str) -> bool:
    """Whether a series of one of the two exporters gives events, besides naming its device."""
    short = short_name(name)
    return short in (*GAUGES, *PACKETS, *TRAFFIC, *_STATES) or error_counter(short) is not None


def is_xid(name: str) -> bool:
    return name in XID_COUNTS or short_name(name) == "xid_errors"


def would_have_xids(names: Collection[str]) -> bool:
    """Whether a query that gave series of these names asked for Xids too.

    Newer exporters have no Xid series for a sound GPU. So many names mean that all were asked for.
    """
    return any(map(is_xid, names)) or sum(name.startswith(DCGM) for name in names) >= _MANY_NAMES
