"""Small files in the imported formats, and a home to import them into."""

import json

from support.cli import Cli
from support.paths import TESTS

CORPUS = TESTS / "corpus"

PODS_HEADER = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
    "creation_time,deletion_time,scheduled_time\n"
)


def pods(*rows):
    """Each row is a name and its times of creation, scheduling and deletion."""
    return PODS_HEADER + "".join(
        f"{name},1000,1,1,1000,,LS,Running,{created},{deleted},{scheduled}\n"
        for name, created, scheduled, deleted in rows
    )


def faults(*rows):
    """Each row is a node, a day, `start` or `end`, and a class."""
    records = [
        {
            "node_id": node,
            "event_time": day,
            "event_type": f"fault_{step}",
            "fault_type": {"Level": "Hardware Failure", "Class": kind, "Desc": "Lost"},
        }
        for node, day, step, kind in rows
    ]
    return json.dumps(records, indent=2)


def requests(*rows):
    """Each row is a millisecond and blocks. The last block is 24 tokens short of full."""
    return "".join(
        json.dumps({"timestamp": time, "input_length": 512 * len(ids) - 24, "hash_ids": ids}) + "\n"
        for time, ids in rows
    )


class Home(Cli):
    def __init__(self, folder):
        super().__init__(folder / "home")
        self._files = folder / "files"
        self._files.mkdir(parents=True)

    def file(self, text):
        """Its name says nothing of its format, and is never the same twice."""
        path = self._files / f"file-{len(list(self._files.iterdir()))}"
        path.write_text(text, encoding="utf-8")
        return path

    def load(self, *args, stdin=None):
        return self.json("import", *args, stdin=stdin)

    def refusal(self, *args):
        result = self.run("import", *args)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr

    def row(self, query, at="head"):
        [row] = self.rows(query, at)
        return row

    def state(self):
        return self.json("state")

    def troubles(self):
        rows = self.rows("SELECT kind FROM findings UNION ALL SELECT 'gap' FROM gaps")
        return [kind for (kind,) in rows]
