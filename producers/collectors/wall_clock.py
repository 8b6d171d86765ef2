"""This machine's time, by which a collector dates what its source does not."""

import time


def now_micros() -> int:
    return time.time_ns() // 1000
