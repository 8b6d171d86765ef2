"""The severities of NVIDIA's error codes, from `nvidia_codes.toml`, for every source that has them."""

from fabriclog.producers.importers.data_tables import data_table

XID_OFF_THE_BUS = 79

_TABLE = data_table(__package__, "nvidia_codes")
_XIDS: dict[int, str] = {code: row["severity"] for row in _TABLE["xids"] for code in row["codes"]}
HARMLESS_SXIDS = frozenset(_TABLE["sxids"]["harmless"])


def xid_severity(code: int) -> str:
    return _XIDS.get(code, "degraded")
