"""Formats that another package adds through the entry-point group `fabriclog.formats`."""

import runpy
import sys
from types import SimpleNamespace

import pytest

import fabriclog
from fabriclog.extending import HOST, Draft, Format, ImportOption, draft, line_format, table_format
from fabriclog.producers.importers.registry import installed_formats
from support.importing import pods
from support.paths import TESTS

RACK_LOG = runpy.run_path(TESTS.parent / "examples/site_plugins/site_plugins/rack_log.py")["FORMAT"]
ALARMS = (
    "# rack controller 2.1\n"
    "2026-03-12 03:14:07 pdu-a ALARM overcurrent: 34 A on a 32 A breaker\n"
    "firmware check passed\n"
    "2026-03-12 03:20:41 pdu-a CLEAR overcurrent\n"
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes the formats those of an installed package."""
    info = tmp_path / "packages" / "site_formats-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: site-formats\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fabriclog.formats]\nsite = site_formats:FORMATS\n")

    def install(*formats):
        monkeypatch.setitem(sys.modules, "site_formats", SimpleNamespace(FORMATS=formats))
        monkeypatch.syspath_prepend(info.parent)
        installed_formats.cache_clear()

    yield install
    installed_formats.cache_clear()


def refusal(home, *args):
    result = home.run("import", *args)
    assert result.exit_code == 2
    assert not home.home.exists()
    return " ".join(result.stderr.split())


def test_the_example_takes_its_option_as_a_flag_and_as_a_keyword(home, install):
    install(RACK_LOG)
    path = home.file(ALARMS)
    report = home.json("import", path, "--rack", "r12", "--tz", "+01:00")
    assert (report["read"], report["added"], report["not_understood"]) == (2, 2, 1)
    assert home.rows("SELECT source, fault, hour(time) FROM fault_events") == 2 * [
        ("rack-log", "r12/pdu-a:overcurrent", 2)
    ]
    with fabriclog.open(home.home) as recorder:
        assert fabriclog.import_files(recorder, path, rack="r12", tz="+01:00").added == 0
        assert fabriclog.import_files(recorder, path, rack="r13", tz="+01:00").added == 2
        with pytest.raises(TypeError, match="no format has the option 'rak'"):
            fabriclog.import_files(recorder, path, rak="r12")


@pytest.mark.parametrize(
    ("readings", "counts"),
    [(("ERR", "41", "4.0.1", "40"), (2, 2, 2)), (("ERR",), (0, 0, 1))],
)
@pytest.mark.parametrize("is_table", [False, True])
def test_a_row_that_is_passed_over_counts_once(home, install, readings, counts, is_table):
    def events(row):
        if row.text("flow").isdigit():
            yield {"type": "note", "message": row.text("flow")}
        else:
            row.pass_over("the sensor gave no reading")

    text = "".join(f"2026-03-12T03:00Z,{reading}\n" for reading in readings)
    if is_table:
        install(table_format("mine", ("time", "flow"), events))
    else:
        install(line_format("mine", r"(?P<time>\S+Z),(?P<flow>\S+)", events))

    report = home.json("import", home.file("time,flow\n" * is_table + text))

    assert (report["read"], report["added"], report["not_understood"]) == counts
    assert "the sensor gave no reading" in report["warnings"][0]


@pytest.mark.parametrize(
    ("last", "warning"), [("2026-03-1", "cut off"), ("Total,41\n", "a row of totals")]
)
def test_a_tables_end_is_judged_alike_after_rows_that_were_passed_over(
    home, install, last, warning
):
    def events(row):
        row.time("time")
        row.pass_over("the sensor gave no reading")
        return []

    install(table_format("mine", ("time", "flow"), events))

    report = home.json("import", home.file(f"time,flow\n2026-03-12T03:00Z,ERR\n{last}"))

    assert (report["read"], report["not_understood"]) == (0, 2)
    assert warning in report["warnings"][1]


def test_help_shows_the_format_and_its_option(home, install):
    install(RACK_LOG)
    text = home.ok("import", "--help")
    assert "rack-log," in text
    assert "--rack" in text


def test_an_option_is_said_to_have_no_effect_only_if_it_was_given(home, install):
    install(RACK_LOG)
    path = home.file(pods(("a", 0, 0, 5)))
    assert home.json("import", path)["warnings"] == []
    warnings = home.json("import", path, "--rack", "r1")["warnings"]
    assert warnings == ["--rack has no effect on alibaba files"]


def test_it_is_asked_after_the_particular_formats_and_before_the_catch_all_ones(home, install):
    install(line_format("greedy", ".+", lambda line: []))
    syslog = home.file("Mar 12 03:14:07 n1 kernel: hello\n")
    report = home.json("import", home.file(pods(("a", 0, 0, 5))), syslog)
    assert [file["format"] for file in report["files"]] == ["alibaba", "greedy"]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (lambda line: [{"type": "fault.cleared"}], "line 1: field 'fault': is required"),
        (lambda line: [{"type": "note", "message": "m"}], "line 1: field 'time': is needed"),
        (lambda line: [line.text("nothing")], "line 1: field 'nothing': is missing"),
        (lambda line: [1 / 0], "line 1: ZeroDivisionError"),
    ],
)
def test_a_bad_event_names_the_format_and_the_line(home, install, events, message):
    install(line_format("mine", "hello", events))
    said = refusal(home, home.file("hello\n"))
    assert "format 'mine'" in said
    assert message in said


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"type": "note"}, "it gave a dict"),
        (Draft({"type": "note", "message": "m", "time": 1}), "field 'fact'"),
        (Draft({"type": "nope", "fact": "f", "time": 1}), "field 'type'"),
        (draft("here", "note", -1, "f", message="m"), "field 'time'"),
    ],
)
def test_the_drafts_of_a_full_format_are_checked(home, install, record, message):
    install(Format("mine", lambda head: True, lambda file: [record]))
    assert f"format 'mine': {message}" in refusal(home, home.file("hello\n"))


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("mine", ImportOption("host", "Mine."), "each define --host"),
        ("mine", ImportOption("home", "Mine."), "cannot have an option 'home'"),
        ("My Log", HOST, "cannot name a format"),
        ("sacct", HOST, "which fabriclog has already"),
    ],
)
def test_a_name_that_cannot_be_had_is_refused(home, install, name, option, message):
    install(line_format(name, "hello", lambda line: [], [option]))
    assert message in refusal(home, home.file("hello\n"))


def test_a_bad_value_names_its_flag(home, install):
    install(line_format("mine", "hello", lambda line: [], [ImportOption("amps", "", "N", float)]))
    assert "--amps: could not convert" in refusal(home, home.file("hello\n"), "--amps", "many")
