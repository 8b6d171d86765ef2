"""A collector: `fabriclog collect fan-speeds --file FILE` polls a file of fan speeds."""

from pathlib import Path
from typing import Annotated

from fabriclog.extending import Help, Recording, polling_collector


def read_fan_speeds(
    recording: Recording,
    *,
    file: Annotated[Path, Help("A fan and its RPM on each line, as in: node-3/fan0 8400.")],
) -> None:
    """Record the fan speeds that the site's BMC script keeps in a file.

    Example: fabriclog collect fan-speeds --file /run/fan-speeds
    """
    for line in file.read_text(encoding="utf-8").splitlines():
        match line.split():
            case [fan, rpm] if rpm.isdecimal():
                recording.add(
                    {"type": "metric.sampled", "resource": fan, "name": "rpm", "value": int(rpm)}
                )
            case [_, *_]:
                recording.counts.not_understood += 1
                recording.warn(f"{file}: {line!r} is not a fan and its RPM")


COLLECTOR = polling_collector("fan-speeds", read_fan_speeds, interval=10)
