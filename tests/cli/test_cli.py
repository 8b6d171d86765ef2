import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest
import typer

from fabriclog.cli.main import app
from support.cli import COMMAND, Cli, run
from support.events import event, evict, gpu, grant, note, release, write

HOSTILE = ["</script>", "=cmd()", "[bold]x[/bold]", "'; DROP", "\x1b[2Jgone\x9b", 'a,"b"\nc']
READING = [
    *(["state"], ["sql", "SELECT 1"], ["replay"], ["diff", "start"], ["order", "a#1", "a#2"]),
    *(["checkpoint", "list"], ["checkpoint", "create", "c"], ["checkpoint", "verify"]),
    *(["verify"], ["project"], ["tail"], ["void", "a"]),
]


def command_paths(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield (*path, name)
        if hasattr(command, "commands"):
            yield from command_paths(command, (*path, name))


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("home"))
    cli.append(
        event("s#1@1", "resource.declared", resource="n", kind="node", time="2026-03-12T03:14Z"),
        gpu("s#2@2", "g", parent="n", aliases=["GPU-1"]),
        grant("s#3@3", "a", "g", job="train", tenant="lab"),
        write("s#4@4", 2**64 - 1, 5, bytes=1024),
        event("s#5@5", "fault.raised", fault="f", resource="n", kind="power"),
        grant("s#6@6", "b", "g", 500),
        release("s#7@7", "a", reason="failed"),
        evict("s#8@8", 5),
    )
    return cli


@pytest.mark.parametrize("path", list(command_paths()), ids=" ".join)
def test_each_help_text_has_an_example(path):
    result = run(*path, "--help")
    assert result.exit_code == 0
    assert "Example" in result.stdout


def test_help_loads_no_engine():
    script = (
        "import sys; from fabriclog.cli.main import app; app(['--help'], standalone_mode=False);"
        "sys.exit(str({'duckdb', 'pyarrow', 'numpy', 'confluent_kafka'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"set()\n"


@pytest.mark.parametrize("command", READING, ids=" ".join)
def test_a_home_that_does_not_exist_is_named_and_not_created(tmp_path, command):
    result = Cli(tmp_path / "nowhere").run(*command)
    assert result.exit_code == 2
    assert f"no fabriclog home at {tmp_path / 'nowhere'}" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_bad_line_appends_nothing_and_is_named(tmp_path):
    file, cli = tmp_path / "events.jsonl", Cli(tmp_path / "home")
    file.write_text("\n".join(map(json.dumps, [note("s#2@2"), grant("s#3@3", "a", "g", 0.5)])))
    result = cli.run("append", file)
    assert result.exit_code == 2
    assert f"{file}:2: field 'claims[0].gpu_milli': must be an integer, not 0.5" in result.stderr
    assert not cli.home.exists()
    cli.append(note("s#1@1"))
    assert cli.run("append", file).exit_code == 2
    assert cli.value("SELECT count(*) FROM events") == 1


def test_the_state_screen(cli):
    lines = cli.ok("state", "--at", "s#6").splitlines()
    assert lines[:1] + lines[2:] == [
        "Position   s#6 (clock:6), 6 events",
        "Coverage   complete as far as can be told: 1 writer did not sign off, and may have had more to say",
        "Resources  1 GPU, 1 node",
        "GPUs       1 in all, 1.5 held, 0.5 too many; 1 under a fatal fault",
        "Held       2 allocations (0 queued), 2 KV blocks",
        "Faults     1 open",
        "Findings   2 overcommit (`fabriclog findings` looks further)",
        "",
        "OPEN FAULT ON  SEVERITY  WHAT   EVENT",
        "n              fatal     power  s/1#5",
        "",
        "TOP HOLDER  TENANT  GPUS  ALLOCATIONS",
        "train       lab        1            1",
        "b                    0.5            1",
        "",
        "KV HOLDER  BLOCKS   SIZE",
        "h               2  2 KiB",
    ]


def test_filters_go_deeper(cli):
    def names(section, key, *filters):
        return [row[key] for row in cli.json("state", "--at", "clock:6", *filters)[section]]

    assert names("allocations", "allocation", "--resource", "n") == ["a", "b"]
    assert names("faults", "fault", "--resource", "GPU-1") == ["f"]
    assert names("allocations", "allocation", "--tenant", "lab") == ["a"]
    assert names("resources", "resource", "--job", "train") == ["g"]
    assert names("kv_holders", "blocks", "--holder", "h") == [2]
    assert "nothing at this position matches 'x'" in cli.run("state", "--job", "x").stderr


def test_the_state_of_2000_gpus_fits_one_screen(tmp_path):
    events = []
    for number in range(2000):
        name = f"node-{number // 8}/gpu{number % 8}"
        events += [
            {"type": "resource.declared", "resource": name, "kind": "gpu", "gpu_milli": 1000},
            {"type": "resource.declared", "resource": f"pool-{number % 40}", "kind": "pool"},
            {
                "type": "fault.raised",
                "fault": f"f{number % 90}",
                "resource": name,
                "message": "x" * 99,
            },
            {"type": "kv.written", "holder": name, "blocks": [number]},
            {
                "type": "allocation.granted",
                "allocation": f"a{number}",
                "claims": [{"resource": name}],
            },
        ]
    cli = Cli(tmp_path)
    cli.append(*events)
    lines = cli.ok("state").splitlines()
    assert "GPUs       2,000 in all, 0 held, 2,000 not held; 90 under a fatal fault" in lines
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 120


def test_replay_says_what_each_event_changed(cli):
    steps = cli.json("replay", "--from", "clock:2", "--to", "head")
    assert [step["summary"] for step in steps] == [
        "a (train, lab) holds 1 GPU on g",
        "h gains 2 blocks",
        "+ f on n (fatal, power)",
        "b holds 0.5 GPU on g  ! overcommit of g, overcommit of n",
        "a (train, lab) frees 1 GPU on g (failed)",
        "h loses 1 block",
    ]
    assert [change["block"] for change in steps[1]["changes"]] == ["5", str(2**64 - 1)]
    assert [step["seq"] for step in cli.json("replay", "--about", "lab")] == [3, 7]
    assert [step["seq"] for step in cli.json("replay", "--from", "past:s#4", "--type", "kv")] == [8]
    assert cli.run("replay", "--from", "head", "--to", "clock:1").exit_code == 2


def test_replay_pages_and_limits(cli, monkeypatch):
    monkeypatch.setattr("fabriclog.replay.steps._PAGE_EVENTS", 3)
    assert [step["seq"] for step in cli.json("replay")] == list(range(1, 9))
    limited = cli.run("replay", "--limit", 5)
    assert len(limited.stdout.splitlines()) == 6
    assert "only the first 5" in limited.stderr


def test_diff(cli):
    assert cli.ok("diff", "clock:4", "head").splitlines() == [
        "From clock:4 to head",
        "",
        "allocations: 1 added, 1 removed",
        "  - a (train, lab) holds 1 GPU on g",
        "  + b holds 0.5 GPU on g",
        "",
        "faults: 1 added, 0 removed",
        "  + f on n (fatal, power)",
        "",
        "kv_blocks: 0 added, 1 removed",
        "  - block 5 at h (1 KiB)",
    ]
    assert cli.json("diff", "s#8", "head")["same"]


def test_json_keeps_blocks_exact_and_times_in_utc(cli):
    assert cli.sql(
        "SELECT block, [block] AS nested, sum(copies) AS n FROM kv_blocks GROUP BY 1"
    ) == [{"block": str(2**64 - 1), "nested": [str(2**64 - 1)], "n": 1}]
    assert cli.sql("SELECT min(time) AS t, 1 AS t, 'nan'::DOUBLE AS x FROM events") == [
        {"t": "2026-03-12T03:14:00Z", "t_1": 1, "x": "nan"}
    ]
    assert cli.ok("sql", "SELECT fault FROM faults WHERE false", "--format", "csv") == "fault\n"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM alocations", "The views are"),
        ("DROP VIEW events", "only queries"),
        ("EXPLAIN ANALYZE COPY (SELECT 1) TO '{}'", "only queries"),
        ("SELECT 1; COPY (SELECT 1) TO '{}'", "one query"),
        ("SELECT source::INT FROM events", "Conversion Error"),
    ],
)
def test_a_bad_query_is_exit_2(cli, tmp_path, query, message):
    result = cli.run("sql", query.format(tmp_path / "out"))
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_sql_can_list_the_views_and_pivot(cli):
    assert ("findings",) in cli.rows("SHOW TABLES")
    assert cli.sql("PIVOT (SELECT kind FROM resources) ON kind USING count(*)") == [
        {"gpu": 1, "node": 1}
    ]


def test_names_stay_text(tmp_path):
    cli = Cli(tmp_path)
    cli.append(*(grant(f"s#{n}@{n}", name, name, job=name) for n, name in enumerate(HOSTILE, 1)))
    query = "SELECT job FROM allocations ORDER BY from_clock"
    assert [job for (job,) in cli.rows(query)] == HOSTILE
    assert cli.json("state", "--job", HOSTILE[3])["allocations"][0]["job"] == HOSTILE[3]
    cells = [cell for (cell,) in csv.reader(io.StringIO(cli.ok("sql", query, "--format", "csv")))]
    assert (cells[2], cells[6]) == ("'=cmd()", HOSTILE[5])
    for command in (["sql", query], ["state", "--limit", 0], ["replay"], ["diff", "start"]):
        text = cli.ok(*command)
        assert "[bold]x[/bold]" in text
        assert "\\x1b[2Jgone\\x9b" in text


def test_what_tail_writes_append_reads(cli, tmp_path):
    copy = Cli(tmp_path)
    copy.ok("append", stdin=cli.ok("tail", "--no-follow"))
    assert copy.json("state") == cli.json("state")
    last = cli.ok("tail", "--no-follow", "-n", 2).splitlines()
    assert [json.loads(line)["seq"] for line in last] == [7, 8]


def test_tail_follows_and_ends_quietly_when_its_pipe_closes(tmp_path):
    cli = Cli(tmp_path)
    cli.append(note("s#1@1"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "tail", *cli.where], **pipes) as tail:
        try:
            assert json.loads(tail.stdout.readline())["seq"] == 1
            cli.append(note("s#2@2"))
            assert json.loads(tail.stdout.readline())["seq"] == 2
            tail.stdout.close()
            cli.append(note("s#3@3"))
            assert (tail.wait(60), tail.stderr.read()) == (141, b"")
        finally:
            tail.kill()


def test_long_work_shows_a_progress_bar_on_a_terminal():
    script = (
        "import time; from fabriclog.cli.progress import progress_bar\n"
        "with progress_bar('Projecting') as update: time.sleep(0.4); update(1, 2)"
    )
    terminal, device = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=device, env=env, check=True)
    assert b"50%" in os.read(terminal, 65536)
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""
