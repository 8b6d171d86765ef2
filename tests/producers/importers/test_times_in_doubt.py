"""What a file says about itself settles its dates, its units and its ids."""

import pytest

TABLE = "allocation,start,duration,gpus\n"
STARTS = (
    "SELECT strftime(from_time, '%Y-%m-%d %H:%M:%S') FROM allocation_history ORDER BY allocation"
)


def starts(home, *values, options=()):
    rows = "".join(f"a{number},{value},60,1\n" for number, value in enumerate(values))
    report = home.load(home.file(TABLE + rows), "--tz", "UTC", *options)
    return [start for (start,) in home.rows(STARTS)], report["warnings"]


@pytest.mark.parametrize(
    "values",
    [
        ("3/2/2026 08:05", "3/15/2026 08:05"),
        ("2/3/2026 08:05", "15/3/2026 08:05"),
        ("3/2/26 8:05 AM", "3/15/26 8:05 AM"),
        ("1772438700000", "1773561900000000000"),
        ("1772438700", "1773561900000000"),
        ("46083.33681", "46096.33681"),
    ],
    ids=str,
)
@pytest.mark.parametrize("step", [1, -1])
def test_other_rows_and_a_numbers_size_settle_a_time(home, values, step):
    assert starts(home, *values[::step])[0][::step] == [
        "2026-03-02 08:05:00",
        "2026-03-15 08:05:00",
    ]


def test_what_stays_in_doubt_names_the_option_that_settles_it(home):
    assert "--date-order" in home.refusal(
        home.file(TABLE + "a,3/2/2026,60,1\nb 25/12/2026,4/2/2026,60,1\n")
    )
    assert "only some" in home.refusal(home.file(TABLE + "a,3/15/2026,60,1\nb,15/3/2026,60,1\n"))
    assert starts(home, "3/2/2026", options=("--date-order", "dmy"))[0] == ["2026-02-03 00:00:00"]


def test_a_whole_number_may_be_seconds_or_a_spreadsheets_day(home):
    assert (
        "--time-unit days"
        in home.load(home.file(TABLE + "a,46083,60,1\n"), "--dry-run")["warnings"][0]
    )
    assert starts(home, "46083", options=("--time-unit", "days")) == (["2026-03-02 00:00:00"], [])


def test_a_trace_in_seconds_may_pass_through_a_spreadsheets_days(home):
    assert starts(home, "46083.33681", "90000") == (
        ["1970-01-01 12:48:03", "1970-01-02 01:00:00"],
        [],
    )


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("JobID|User", ["41.0|ada", "41.0|", "42.0|ben"]),
        ("JobID|User", ["41|ada", "41|", "42|ben"]),
        ("JobID", ["41.0", "42.0"]),
    ],
    ids=["as pandas saves ids", "as a spreadsheet does", "with no user"],
)
def test_sacct_from_a_spreadsheet(home, columns, rows):
    lines = "".join(f"{row}|FAILED|46083.33681|46083.375|n1|gres/gpu=1\n" for row in rows)
    home.load(home.file(f"{columns}|State|Start|End|NodeList|AllocTRES\n{lines}"), "--tz", "+01:00")

    assert home.rows("SELECT job, from_time, to_time FROM allocation_history ORDER BY 1") == [
        (job, "2026-03-02T07:05:00Z", "2026-03-02T08:00:00Z") for job in ("41", "42")
    ]


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "in_utc", "is_settled"),
    [
        ("01:30", "02:20", "01:50:00", ("23:30", "01:20"), True),
        ("01:30", "02:20", "00:50:00", ("23:30", "00:20"), True),
        ("02:25", "03:25", "01:00:00", ("01:25", "02:25"), True),
        ("02:50", "02:10", "", ("00:50", "01:10"), True),
        ("02:10", "02:20", "00:10:00", ("00:10", "00:20"), False),
    ],
)
def test_the_hour_that_autumn_repeats(home, start, end, elapsed, in_utc, is_settled):
    row = f"1|FAILED|2026-10-25T{start}:00|2026-10-25T{end}:00|{elapsed}|n1|gres/gpu=1\n"
    dump = home.file("JobID|State|Start|End|Elapsed|NodeList|AllocTRES\n" + row)
    warnings = home.load(dump, "--tz", "Europe/Berlin")["warnings"]

    assert (
        home.row(
            "SELECT strftime(from_time, '%H:%M'), strftime(to_time, '%H:%M') FROM job_attempts"
        )
        == in_utc
    )
    assert ["--tz UTC" in warning for warning in warnings] == [True] * (not is_settled)


def test_a_logs_order_settles_the_repeated_hour(home):
    lines = [
        f"Oct 25 {clock} n1 kernel: NVRM: Xid (PCI:0000:3b:00): {code}, x\n"
        for clock, code in (("02:50:00", 48), ("02:10:00", 79))
    ]
    home.load(home.file("".join(lines)), "--tz", "Europe/Berlin", "--observed-at", "2026-10-26")

    assert home.rows("SELECT code, strftime(from_time, '%H:%M') FROM faults ORDER BY 1") == [
        ("48", "00:50"),
        ("79", "01:10"),
    ]
