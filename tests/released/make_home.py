"""Packs a small home as this release writes it. Run it once for each new format, and keep all."""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import fabriclog
from fabriclog.log.protocol import FORMAT_VERSION as LOG_FORMAT
from fabriclog.projections.home import Home
from fabriclog.projections.manifest import FORMAT_VERSION as STORE_FORMAT

HERE = Path(__file__).resolve().parent
QUERY = (
    "SELECT kind, subject FROM findings "
    "UNION ALL SELECT type, count(*)::TEXT FROM events GROUP BY type ORDER BY ALL"
)


def fill(home):
    sys.path.append(str(HERE.parent))
    from support.histories import random_history
    from support.model_checks import append

    history = random_history("released", loss=0.05, conflict=0, fact=0.2, void=0.01, violation=0.03)
    with fabriclog.open(home, create=True) as recorder:
        for number, increment in enumerate(history.increments):
            append(recorder, increment)
            recorder.create_checkpoint(f"with-gaps-{number}", allow_gaps=True)
        recorder.create_checkpoint("stable", "stable", allow_gaps=True)
        positions = ["head", *(f"checkpoint:{each.name}" for each in recorder.checkpoints())]
        with recorder.at() as state:
            recorder.save_findings(state.findings())
            return {
                "digests": {position: state.at(position).digest for position in positions},
                "query": QUERY,
                "rows": state.snapshot.rows(QUERY),
                "checks": [check.check for check in recorder.verify()],
            }


def store_files(path):
    """The newest generation, without the place where it was made. A catalog holds only that."""
    home = Home(path)
    with closing(home.newest()) as newest:
        manifest = newest.manifest
    manifest.log_location = "log.sqlite"
    home.commit(manifest)
    return [
        max(home.generations.glob("*.json")),
        *(home.data / p.file for p in manifest.all_parts()),
    ]


def main():
    os.environ.pop("FABRICLOG_LOG", None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "answers.json").write_text(json.dumps(fill(folder / "home"), indent=1))
        files = [folder / "answers.json", folder / "home/log.sqlite", *store_files(folder / "home")]
        with tarfile.open(
            HERE / f"home-log{LOG_FORMAT}-store{STORE_FORMAT}.tar.gz", "x:gz"
        ) as packed:
            for path in files:
                entry = tarfile.TarInfo(str(path.relative_to(folder)))
                entry.size = path.stat().st_size
                with path.open("rb") as content:
                    packed.addfile(entry, content)


if __name__ == "__main__":
    main()
