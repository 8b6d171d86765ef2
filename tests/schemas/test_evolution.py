"""The recipe in docs/wire-format.md for adding a field or an event type, followed in a copy.

Run as a script, this file calls one of its own functions with whichever package is on the path.
"""

import dataclasses
import inspect
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pytest

import fabriclog
import fabriclog.events
from fabriclog.producers.clock.stamper import OWN_TYPES
from fabriclog.producers.live import event_methods
from fabriclog.projections.store.home import Home
from fabriclog.schemas import events
from fabriclog.schemas.codec import released_schemas, single_object_header
from fabriclog.schemas.event_objects import event_class
from fabriclog.schemas.header import fingerprint_header
from fabriclog.schemas.model import (
    ENVELOPE_FIELDS,
    EVENT_TYPES,
    RULES,
    TOPICS,
    topic_fields,
)
from support.cli import Cli
from support.events import event, gpu, grant, write
from support.paths import ROOT, TESTS
from support.reporting import OLD_DUCKDB, plain_client

METHODS = "producers/live/event_methods.py"
PARTS = "cli log operations producers projections replay schemas subscription"


class FieldsOfACall(event_methods.EventMethods):
    def _record(self, fields, envelope):
        return fields


def names_of(kind):
    return {field.name for field in dataclasses.fields(kind)}


def forgotten_in_schemas():
    released = set(map(fingerprint_header, released_schemas()))
    for topic in TOPICS:
        types = [spec for spec in EVENT_TYPES.values() if spec.topic == topic]
        used = {*ENVELOPE_FIELDS, *(name for spec in types for name in spec.fields)}
        for name in used - topic_fields(topic).keys():
            yield f"schemas/avro/{topic}.avsc lacks {name}"
        for name in topic_fields(topic).keys() - used:
            yield f"schemas/model.py: no type in EVENT_TYPES has {name}"
        if single_object_header(topic) not in released:
            yield f"schemas/avro/released/ lacks this version of {topic}.avsc"
    claim = topic_fields("allocations")["claims"]["type"][1]["items"]["fields"]
    places = {
        "schemas/model.py": RULES["claims"].item.fields,
        "schemas/events.py": names_of(events.Claim),
        METHODS: event_methods.Claim.__annotations__,
    }
    for place, known in places.items():
        for name in {field["name"] for field in claim} ^ set(known):
            yield f"{place}: a claim's {name} differs from allocations.avsc"


def forgotten_for(type_name, fields):
    in_python = {f"{name}_resource" if name in ("from", "to") else name for name in fields}
    try:
        kind = event_class(type_name)
    except AttributeError:
        yield f"schemas/events.py has no class for {type_name}"
    else:
        for name in in_python ^ (names_of(kind) - names_of(events.Event)):
            yield f"schemas/events.py: {kind.__name__} and EVENT_TYPES differ in {name}"
        if kind.__name__ not in fabriclog.events.__all__:
            yield f"api/events.py lacks {kind.__name__}"
    if type_name in (*OWN_TYPES, "checkpoint.marked"):
        return
    if (method := getattr(FieldsOfACall(), type_name.replace(".", "_"), None)) is None:
        yield f"{METHODS} has no method for {type_name}"
        return
    parameters = inspect.signature(method).parameters.keys() - {"envelope"}
    passed_on = method(**dict.fromkeys(parameters, "x")).keys() - {"type"}
    for name in (in_python ^ parameters) | (set(fields) ^ passed_on):
        yield f"{METHODS}: {method.__name__} and EVENT_TYPES differ in {name}"


def forgotten_places():
    by_type = (forgotten_for(name, spec.fields) for name, spec in EVENT_TYPES.items())
    return sorted([*forgotten_in_schemas(), *(line for lines in by_type for line in lines)])


def test_no_step_of_the_recipe_was_forgotten():
    assert forgotten_places() == []


def test_a_name_has_one_type_in_all_topics():
    types = {}
    for topic in TOPICS:
        for name, field in topic_fields(topic).items():
            assert types.setdefault(name, field["type"]) == field["type"], f"{name} in {topic}.avsc"


def insert(path, before, text):
    content = path.read_text()
    assert before in content, f"{path.name} no longer has {before!r}"
    path.write_text(content.replace(before, text + before, 1))


def optional(name, kind):
    return {"name": name, "type": ["null", kind], "default": None, "doc": f"The {name}."}


def edit_schemas(package):
    folder = package / "schemas" / "avro"
    faults = json.loads((folder / "faults.avsc").read_text())
    faults["fields"].insert(12, optional("trial_ticket", "long"))
    faults["fields"].append(optional("trial_staff", {"type": "array", "items": "string"}))
    (folder / "faults.avsc").write_text(json.dumps(faults))
    allocations = json.loads((folder / "allocations.avsc").read_text())
    [claims] = (field for field in allocations["fields"] if field["name"] == "claims")
    claims["type"][1]["items"]["fields"].append(optional("trial_nics", "long"))
    (folder / "allocations.avsc").write_text(json.dumps(allocations))


def release_schemas(package):
    folder = package / "schemas" / "avro"
    for topic in ("faults", "allocations"):
        version = len(list(folder.glob(f"released/{topic}.v*"))) + 1
        shutil.copy(folder / f"{topic}.avsc", folder / "released" / f"{topic}.v{version}.avsc")


def edit_model(package):
    model = package / "schemas" / "model.py"
    insert(model, '"since")', '"trial_ticket", ')
    entry = '    "fault.tried": EventType("faults", ("fault",), ("trial_staff",)),\n'
    insert(model, '    "fault.cleared": Event', entry)
    insert(model, '})),\n    "last_on_topic"', ', "trial_nics": _COUNT')


NEW_CLASS = """

@dataclass(frozen=True, slots=True, kw_only=True)
class FaultTried(Event):
    fault: str
    trial_staff: tuple[str, ...] | None = None
"""
NEW_METHOD = """    def fault_tried(self, fault, *, trial_staff=None, **envelope):
        return self._record_call("fault.tried", locals())

"""


def edit_classes(package):
    classes = package / "schemas" / "events.py"
    insert(classes, "    since: str", "    trial_ticket: int | None = None\n")
    insert(classes, "    bandwidth_mbps: int = 0", "    trial_nics: int = 0\n")
    classes.write_text(classes.read_text() + NEW_CLASS)


def export_class(package):
    insert(package / "events.py", "    FaultRaised,", "    FaultTried,\n")
    insert(package / "events.py", '    "FaultRaised",', '    "FaultTried",\n')


def edit_methods(package):
    methods = package / METHODS
    insert(methods, "        since: str", "        trial_ticket: int | None = None,\n")
    insert(methods, "    bandwidth_mbps: int\n", "    trial_nics: int\n")
    insert(methods, "    def fault_cleared", NEW_METHOD)


RECIPE = {
    "schemas/avro/TOPIC.avsc": edit_schemas,
    "schemas/avro/released/": release_schemas,
    "schemas/model.py": edit_model,
    "schemas/events.py": edit_classes,
    "api/events.py": export_class,
    METHODS: edit_methods,
}


def call_in(package, function, *arguments):
    path = os.pathsep.join([str(package.parent), str(TESTS)])
    command = [sys.executable, "-P", __file__, function.__name__, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def next_release(tmp_path_factory):
    """A copy of the package after the recipe. Each step is named as forgotten until it is made."""
    package = tmp_path_factory.mktemp("next") / "fabriclog"
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "api", package, ignore=no_caches)
    for part in PARTS.split():
        shutil.copytree(ROOT / part, package / part, ignore=no_caches)
    for place, step in RECIPE.items():
        if step is not edit_schemas:
            assert any(line.startswith(place) for line in call_in(package, forgotten_places)), place
        step(package)
    assert call_in(package, forgotten_places) == []
    return package


def test_the_manual_has_these_steps():
    manual = (ROOT / "docs" / "wire-format.md").read_text()
    for number, place in enumerate(RECIPE, 1):
        assert f"| {number} | `{place}` |" in manual


def files_of(home, table):
    with closing(Home(home).newest()) as generation:
        return {part.file for part in generation.manifest.parts[table]}


def assert_verifies(cli):
    assert all(check["ok"] for check in cli.json("verify"))
    assert all(check["ok"] for check in cli.json("checkpoint", "verify"))


def assert_plain_clients_agree(cli):
    queries = [
        "SELECT id, trial_ticket, trial_staff FROM fault_events ORDER BY id",
        "SELECT id, claims FROM allocation_events ORDER BY id",
        "SELECT allocation, resource, gpu_milli, to_clock FROM allocation_history ORDER BY ALL",
    ]
    for old in (False, True) if OLD_DUCKDB.exists() else (False,):
        assert plain_client(cli.home, queries, old=old) == [cli.sql(query) for query in queries]


def use_the_additions(home, digest):
    """What the next release does with a home of this one."""
    cli, old_files = Cli(home), files_of(Path(home), "faults_events")
    assert "trial_ticket" in (files("fabriclog.schemas") / "avro" / "faults.avsc").read_text()
    assert cli.json("project")["read"] == 0
    assert cli.json("state")["digest"] == digest
    assert cli.rows("SELECT DISTINCT trial_ticket FROM fault_events") == [(None,)]
    assert_plain_clients_agree(cli)

    with fabriclog.producer("later", home=home) as producer:
        producer.fault_raised("new", "g", trial_ticket=7)
        producer.fault_tried("new", trial_staff=["ana"])
        producer.allocation_granted("new", [{"resource": "g", "trial_nics": 2}])
    cli.ok("project")
    assert old_files < files_of(cli.home, "faults_events"), "old files stand beside new ones"
    assert cli.value("SELECT sum(trial_ticket)::INT FROM fault_events") == 7
    assert cli.value("SELECT count(*) FROM faults WHERE fault = 'new'") == 1
    assert cli.value("SELECT sum(claims[1].trial_nics)::INT FROM allocation_events") == 2
    assert_plain_clients_agree(cli)
    cli.ok("checkpoint", "create", "mixed", "--allow-gaps")
    assert_verifies(cli)

    for seq in range(1, 8):
        raised = event(f"late#{seq}@{seq}", "fault.raised", fault="f", resource="g", trial_ticket=1)
        cli.append(raised, grant(f"also#{seq}@{seq}", "a", "g"))
        cli.ok("project")
    assert not old_files & files_of(cli.home, "faults_events"), "old files were merged"
    assert cli.value("SELECT sum(trial_ticket)::INT FROM fault_events") == 14
    assert_verifies(cli)

    with fabriclog.subscribe(home, follow=False, wait_seconds=0) as subscription:
        delivered = {type(each): each for each in subscription}
    assert delivered[fabriclog.events.FaultTried].trial_staff == ("ana",)


def salvage_from_the_store(home, target):
    with closing(sqlite3.connect(Path(home) / "log.sqlite")) as log:
        log.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (Path(home) / "log.sqlite").write_bytes(b"\0" * 4096)
    return fabriclog.salvage_log(home, target).from_store


@pytest.fixture(params=["of this release", "released"])
def cli(request, tmp_path):
    cli = Cli(tmp_path / "home")
    if request.param == "released":
        with tarfile.open(TESTS / "released" / "home-log1-store1.tar.gz") as packed:
            packed.extractall(tmp_path, filter="data")
    else:
        raised = event("s#3@13", "fault.raised", fault="f", resource="g")
        cli.append(gpu("s#1@11", "g"), grant("s#2@12", "a", "g"), raised, write("s#4@14", 7))
        cli.ok("checkpoint", "create", "before")
    cli.ok("project")
    return cli


def test_a_home_goes_on_under_the_next_release_and_back(cli, next_release):
    call_in(next_release, use_the_additions, cli.home, cli.json("state")["digest"])

    assert cli.json("project")["read"] == 0
    assert cli.value("SELECT count(*) FROM fault_events WHERE type = 'fault.tried'") == 1
    assert "trial_ticket" not in cli.sql("FROM fault_events")[0]


def test_the_next_release_salvages_an_old_store(cli, next_release, tmp_path):
    stored = cli.value("SELECT count(*) FROM events")
    assert call_in(next_release, salvage_from_the_store, cli.home, tmp_path / "saved") == stored


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
