"""`collect prometheus`: scrapes dcgm-exporter and node_exporter."""

import http.client
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlsplit

from fabriclog.producers.collectors.poll_loop import keep_trying
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.session import Recording, Unreachable, now_micros
from fabriclog.producers.collectors.settings import checked_flag, one_each, positive_seconds
from fabriclog.producers.importers.format import Input, Options
from fabriclog.producers.importers.prometheus.exposition import read_scrapes
from fabriclog.producers.importers.prometheus.readings import Readings
from fabriclog.schemas.errors import InvalidInput

_SCRAPE_SECONDS = 10
_SCRAPE_BYTES_MAX = 64 << 20
_SCRAPES_AT_ONCE = 32


class _Target(NamedTuple):
    url: str
    address: str
    host: str | None


class Prometheus:
    """Collects what changes in the metrics of dcgm-exporter and node_exporter.

    `hosts` has a name for each URL, or none. A name overrides the exporter's own label.
    """

    kind = source = "prometheus"

    def __init__(
        self, urls: Sequence[str], *, hosts: Sequence[str] = (), interval: float = 30
    ) -> None:
        names = one_each("--host", hosts, urls)
        self._targets = [_target(url, name) for url, name in zip(urls, names, strict=True)]
        self._interval = positive_seconds("--interval", interval)

    def follow(self, recording: Recording) -> None:
        positions = [recording.position(target.url) for target in self._targets]

        def poll() -> None:
            answers = list(pool.map(_scrape, self._targets))
            failures = [str(answer) for answer in answers if isinstance(answer, Unreachable)]
            for target, position, answer in zip(self._targets, positions, answers, strict=True):
                if not isinstance(answer, Unreachable):
                    _record(recording, target, position, *answer)
            if len(failures) >= (1 if recording.once else len(answers)):
                raise Unreachable("; ".join(failures[:3]))
            for failure in failures:
                recording.warn(f"{failure}; still trying")

        with ThreadPoolExecutor(_SCRAPES_AT_ONCE, "fabriclog-scrape") as pool:
            keep_trying(recording, poll, self._interval)


def _target(text: str, host: str | None) -> _Target:
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and not parts.username
    except ValueError:
        is_valid = False
    if not is_valid or not parts.hostname:
        raise InvalidInput("an exporter's address is http://HOST:PORT/metrics, with no password")
    url = parts._replace(path=parts.path.rstrip("/") or "/metrics").geturl()
    return _Target(url, parts.hostname, checked_flag("--host", "resource", host))


def _scrape(target: _Target) -> tuple[int, list[str]] | Unreachable:
    # Neither a proxy from the environment nor a redirect may send the request elsewhere.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    try:
        with opener.open(target.url, timeout=_SCRAPE_SECONDS) as response:
            if response.status != http.client.OK:
                return Unreachable(f"{target.url} answered with status {response.status}")
            body = response.read(_SCRAPE_BYTES_MAX + 1)
            if len(body) > _SCRAPE_BYTES_MAX or response.length:
                return Unreachable(
                    f"{target.url} sent an incomplete response, or over {_SCRAPE_BYTES_MAX:,} bytes"
                )
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Unreachable(f"cannot read {target.url}: {getattr(error, 'reason', error)}")
    return now_micros(), [f"{line}\n" for line in body.decode(errors="replace").split("\n")]


def _record(
    recording: Recording, target: _Target, position: StreamPosition, time: int, lines: list[str]
) -> None:
    file, readings = Input(target.url, iter(lines), Options()), Readings(position)
    series = [one for scrape in read_scrapes(file) for one in scrape.series]
    if not series:
        recording.warn(f"{target.url} has no DCGM or InfiniBand series")
    try:
        for one in readings.observe(target.url, series, time, target.host, target.address):
            recording.add_draft(one)
    except InvalidInput as error:
        file.pass_over(1, str(error))
    recording.take_in(file)
