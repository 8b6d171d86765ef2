"""Tables and JSON as people save them, read through the one place that all formats share."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fabriclog.producers.importers.format import Input, Options, natural_key
from fabriclog.producers.importers.parsers.rows import json_rows, table_rows
from fabriclog.schemas.errors import InvalidInput


def opened(text, **options):
    return Input("f", iter(text.splitlines(keepends=True)), Options(**options))


def table(file):
    rows = table_rows(file, ("name", "num_gpu", "start"))
    return [(row.text("name"), row.count("num_gpu"), row.time("start")) for row in rows]


def objects(file):
    return [(row.line, row.count("num_gpu")) for row in json_rows(file)]


@pytest.mark.parametrize(
    "text",
    [
        "name,num_gpu,start\na,12000,2.5\nb,0,3",
        "start;Name;Num GPU;more\n2,5;a;12 000;x\n;;;\n3;b;0;\n",
        "$ cat pods\nsep=\t\n\nname\tnum_gpu\tstart\na\t1.2e4\t2.5\n\nb\t0.0\t3\n",
        ',name,num_gpu,start,\n0, "a","12,000", 2.5,\n# a remark\n1,b ,0,3,\n',
        "name|num_gpu|start\na|12000|2.5\nname|num_gpu|start\nb|0|1970-01-01T01:00:03+01:00\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(text):
    file = opened(text)
    assert table(file) == [("a", 12000, 2_500_000), ("b", 0, 3_000_000)]
    assert (file.read, file.not_understood, file.warnings) == (2, 0, {})


@pytest.mark.parametrize("last", ["b,1", '"b', "Total,1,2\n"])
def test_a_cut_off_line_or_a_total_is_left_out_and_counted(last):
    file = opened(f"name,num_gpu,start\na,1,2\n{last}")
    assert table(file) == [("a", 1, 2_000_000)]
    assert file.not_understood == 1
    assert [warning[:10] for warning in file.warnings.values()] == ["f, line 3:"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1.5,0", "line 2: field 'num_gpu': must be a whole number"),
        ("a,-1,0", "line 2: field 'num_gpu': must be a whole number"),
        ("a,1e999,0", "line 2: field 'num_gpu': must be a whole number"),
        ('"a\nb",1,0\n\nc,,0', "line 5: field 'num_gpu': is empty"),
        ("a,1", "line 2: the row has 2 cells, and the header has 3"),
        ("a,1,000,0", "line 2: the row has 4 cells"),
        ('"a,1,0\nb,1,0', "line 2: the row's quotes do not pair up"),
        ("a,1,-5", "field 'start': '-5' is before 1970"),
        ("a,1,1969-12-31", "field 'start': '1969-12-31' is before 1970"),
        ("a,1,17730000000", "field 'start': '17730000000' is past the year 2112"),
        ("a,1,01/02/2026", "field 'start': '01/02/2026' is not a time"),
        ("a,1,1.25E+07", "field 'start': '1.25E\\+07' has lost digits"),
    ],
)
def test_a_bad_row_names_its_line_and_field(rows, message):
    with pytest.raises(InvalidInput, match=message):
        table(opened(f"name,num_gpu,start\n{rows}\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;num_gpu;start\na;1.000;0\n", "decimal mark or a thousands separator"),
        ("title\nname,start\n", "line 2: field 'num_gpu': the header has no such column"),
        ("name,num_gpu,start,Start\n", "field 'start': two columns have this name"),
        ("a,1,0\n", "found no header with the columns name, num_gpu, start"),
    ],
)
def test_what_is_ambiguous_or_missing_is_named(text, message):
    with pytest.raises(InvalidInput, match=message):
        table(opened(text))


def test_a_date_with_no_zone_is_read_in_the_given_one_or_warns():
    text = "name,num_gpu,start\na,1,2026/7/1 9:30:00\n"
    as_utc = int(datetime(2026, 7, 1, 9, 30, tzinfo=UTC).timestamp()) * 10**6
    plain, zoned = opened(text), opened(text, tz=ZoneInfo("Europe/Berlin"))
    assert (table(plain)[0][2], table(zoned)[0][2]) == (as_utc, as_utc - 7200 * 10**6)
    assert "read as UTC; --tz" in "".join(plain.warnings)
    assert not zoned.warnings

    twice = opened("name,num_gpu,start\na,1,2026-10-25 02:30\n", tz=ZoneInfo("Europe/Berlin"))
    table(twice)
    assert "the clocks of Europe/Berlin changed" in "".join(twice.warnings)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('{"num_gpu": 1}\n\n{"num_gpu": 2}', (1, 3)),
        ('[{"num_gpu": 1}, {"numGpu": "2"}]', (1, 1)),
        ('$ jq . trace\n[\n  {\n "num_gpu": 1\n },\n {"NUM_GPU": 2.0},\n]\n', (3, 6)),
        ('{\n "num_gpu": 1\n}\n{\n "num_gpu": 2\n}\n', (1, 4)),
    ],
)
def test_json_in_any_layout_gives_its_objects_and_their_lines(text, lines):
    assert objects(opened(text)) == [(lines[0], 1), (lines[1], 2)]


def test_json_lines_cut_anywhere_in_the_last_line_keep_the_rest():
    last = '{"num_gpu": 22, "text": "a\\"b", "list": [-1.5e3, true, null]}'
    for length in range(1, len(last)):
        file = opened('{"num_gpu": 1}\n' + last[:length])
        assert (objects(file), file.not_understood) == ([(1, 1)], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"num_gpu": 1}\n{"num_gpu": \n{"num_gpu": 1}\n', "line 2: not valid JSON"),
        ('{"num_gpu": 1}\n{oops', "line 2: not valid JSON"),
        ('[\n{"num_gpu": 1},\n', "line 2: .* cut off"),
        ('[{"num_gpu": 1},\n7]', "line 2: a record must be a JSON object"),
        ('{"num_gpu": 1, "num_gpu": 2}', "line 1: field 'num_gpu': is given twice"),
        ('{"num_gpu": true}', "field 'num_gpu': must be a whole number"),
        ('{"other": 1}', "field 'num_gpu': is missing"),
        ('{"num_gpu": ' + "9" * 5000 + "}", "line 1: .* huge number"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_json_names_its_line(text, message):
    with pytest.raises(InvalidInput, match=message):
        objects(opened(text))


def test_different_parts_never_share_a_key():
    long = "x" * 2000
    parts = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), (long, "a"), (long, "b")]
    keys = {natural_key(*one) for one in parts}
    assert len(keys) == len(parts)
    assert max(map(len, keys)) < 512
