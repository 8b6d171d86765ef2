"""Measures fabriclog beside its peers, and prints the rows of docs/performance.md."""

import argparse
import platform
import sys
import tempfile
from contextlib import closing
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from measure import hardware

# Each is a module here, with a function `measure`.
PARTS = (
    *("rebuild", "appending", "producing", "kafka_rebuild", "scale_out"),
    *("following", "idling", "scale", "queries", "questions", "stepping", "checkpoints"),
    *("retention", "idle_producers", "importing", "importing_jobs", "kv_lookup"),
)


def main() -> None:
    options = _parse_arguments()
    # The broker and the Ray cluster are those of the tests.
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    # Imported here, as every process that is measured imports this file again.
    from bench import Bench

    packages = ("duckdb", "pyarrow", "confluent-kafka", "eventsourcing")
    print(f"{hardware()}; Python {platform.python_version()}", end="")
    print(*(f", {name} {version(name)}" for name in packages), sep="")
    with (
        tempfile.TemporaryDirectory(prefix="fabriclog-bench-") as scratch,
        closing(Bench(Path(scratch), options.runs, options.shrink)) as bench,
    ):
        for part in options.parts or PARTS:
            print(f"\n| {part} | Measured | Compared | Target |\n|---|---|---|---|")
            for row in import_module(part).measure(bench):
                print(row, flush=True)


def _parse_arguments() -> argparse.Namespace:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
        return int(text)

    def part(text: str) -> str:
        if text not in PARTS:
            raise argparse.ArgumentTypeError(f"is one of {', '.join(PARTS)}")
        return text

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", type=part, nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    add("--runs", type=count, default=3, help="for each median and range (%(default)s)")
    add("--shrink", type=count, default=1, metavar="N", help="divide all sizes, for a quick try")
    return parser.parse_args()


if __name__ == "__main__":
    main()
