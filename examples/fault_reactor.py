"""A service that cordons a resource when it has a fatal fault, and records that it did.

    python examples/fault_reactor.py --position reactor.position --log kafka://127.0.0.1:9092/prod

It saves its position after each reaction, so a restart goes on where it stopped. A crash between
the two repeats one reaction; the `fact` makes the record of it count once.
"""

import argparse
import signal
import sys
from pathlib import Path

import fabriclog
from fabriclog.events import FaultRaised, Gap, Lost, Rejected


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Cordon resources that have a fatal fault.")
    parser.add_argument("--position", type=Path, required=True, help="where to save its place")
    parser.add_argument("--home")
    parser.add_argument("--log")
    parser.add_argument("--once", action="store_true", help="end at the log's current end")
    return parser.parse_args()


def cordon(resource: str) -> None:
    """A real service would call its scheduler here."""
    print(f"cordon {resource}", flush=True)


def save(path: Path, position: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(position)
    draft.replace(path)


def main() -> None:
    options = parse_arguments()
    where = {"home": options.home, "log": options.log}
    start = options.position.read_text() if options.position.exists() else "start"
    with (
        fabriclog.subscribe(**where, topics="faults", start=start, follow=not options.once) as feed,
        fabriclog.producer("fault-reactor", **where) as record,
    ):
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: feed.stop())
        for item in feed:
            match item:
                case FaultRaised(severity="fatal", resource=resource):
                    cordon(resource)
                    fact = f"cordon for {item.id}"
                    record.operator_acted("cordon", resource=resource, causes=item.id, fact=fact)
                    record.flush(wait_seconds=60)
                case Gap() | Lost() | Rejected():
                    print(f"a fault may have been missed: {item}", file=sys.stderr)
            save(options.position, feed.position)


if __name__ == "__main__":
    main()
