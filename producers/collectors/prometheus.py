"""`collect prometheus`: scrapes dcgm-exporter and node_exporter."""

import http.client
import urllib.request
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlsplit

from fabriclog.producers.collectors.poll_loop import keep_trying
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.reasons import public_url
from fabriclog.producers.collectors.session import Recording, Unreachable
from fabriclog.producers.collectors.settings import checked_flag, one_each, positive_seconds
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.producers.importers.format import Input, Options
from fabriclog.producers.importers.prometheus.exposition import is_wanted, read_scrapes
from fabriclog.producers.importers.prometheus.readings import Readings
from fabriclog.schemas.errors import InvalidInput

_SCRAPE_SECONDS = 10
_SCRAPE_BYTES_MAX = 64 << 20
_SCRAPES_AT_ONCE = 32
_TOPICS = ("topology", "faults", "metrics")


class _Target(NamedTuple):
    url: str
    address: str
    host: str | None

    @property
    def name(self) -> str:
        return public_url(self.url)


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
        # Exporters that are down hold up the others, whose scrapes are then late and not lost.
        turns = -(-len(self._targets) // _SCRAPES_AT_ONCE)
        interval = self._interval + (turns - 1) * _SCRAPE_SECONDS
        names = _distinct(target.name for target in self._targets)
        streams = [recording.stream(name, _TOPICS, interval=interval) for name in names]

        def poll() -> None:
            answers = list(pool.map(_scrape, self._targets))
            failures = [str(answer) for answer in answers if isinstance(answer, Unreachable)]
            for target, position, stream, answer in zip(
                self._targets, positions, streams, answers, strict=True
            ):
                if isinstance(answer, Unreachable):
                    stream.cannot_see(answer)
                else:
                    _record(recording, target, position, stream, *answer)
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


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Number the repeats, which addresses that differ only in a token give."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _scrape(target: _Target) -> tuple[int, list[str]] | Unreachable:
    # Neither a proxy from the environment nor a redirect may send the request elsewhere.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    try:
        with opener.open(target.url, timeout=_SCRAPE_SECONDS) as response:
            if response.status != http.client.OK:
                return _failure(target, f"it answered with status {response.status}")
            body = response.read(_SCRAPE_BYTES_MAX + 1)
            if len(body) > _SCRAPE_BYTES_MAX or response.length:
                return _failure(
                    target, f"its response is cut off, or over {_SCRAPE_BYTES_MAX:,} bytes"
                )
    except (OSError, ValueError, http.client.HTTPException) as error:
        return _failure(target, str(getattr(error, "reason", error)))
    return now_micros(), [f"{line}\n" for line in body.decode(errors="replace").split("\n")]


def _failure(target: _Target, cause: str) -> Unreachable:
    failure = Unreachable(f"cannot read {target.name}: {cause}")
    failure.for_the_log = cause
    return failure


def _record(
    recording: Recording,
    target: _Target,
    position: StreamPosition,
    stream: Stream,
    time: int,
    lines: list[str],
) -> None:
    file, readings = Input(target.name, iter(lines), Options()), Readings(position)
    series = [one for scrape in read_scrapes(file) for one in scrape.series]
    if any(is_wanted(one.name) for one in series):
        stream.sees()
    else:
        # An exporter whose driver has failed goes on answering, with nothing.
        stream.cannot_see("it has no DCGM or InfiniBand series", is_optional=True)
        recording.warn(f"{target.name} has no DCGM or InfiniBand series")
    try:
        for one in readings.observe(target.name, series, time, target.host, target.address):
            recording.add_draft(one)
    except InvalidInput as error:
        file.pass_over(1, str(error))
    recording.take_in(file)
