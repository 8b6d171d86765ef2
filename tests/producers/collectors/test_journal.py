"""`collect kernel` against the real journalctl, on journals that systemd-journal-remote writes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from fabriclog.collecting import Kernel
from support.kernel_logs import xid

JOURNALCTL = shutil.which("journalctl")
JOURNAL_REMOTE = shutil.which("systemd-journal-remote", path="/usr/lib/systemd:/lib/systemd")
CRASHED = "a" * 32
RAISED = "SELECT code FROM fault_events WHERE type = 'fault.raised' ORDER BY clock"
COLLECT = ("collect", "kernel", "--host", "n1")


class Journal:
    """A journal in a folder, which is the only one that `journalctl` on the PATH reads."""

    def __init__(self, program):
        self.folder = program.folder / "journal"
        self.folder.mkdir()
        self.this_boot = (
            Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
        )
        self._uptime = 0
        # With a folder of its own, journalctl takes the newest boot in it for the present one.
        arguments = f"['journalctl', '--directory={self.folder}', *sys.argv[1:]]"
        program("journalctl", f"os.execv({JOURNALCTL!r}, {arguments})")

    def log(self, boot, message, transport="kernel"):
        self._uptime += 1
        entry = {
            "__REALTIME_TIMESTAMP": time.time_ns() // 1000,
            "__MONOTONIC_TIMESTAMP": self._uptime,
            "_BOOT_ID": boot,
            "_HOSTNAME": "n1",
            "_TRANSPORT": transport,
            "MESSAGE": message,
        }
        subprocess.run(
            [JOURNAL_REMOTE, f"--output={self.folder}/system.journal", "--split-mode=none", "-"],
            input="".join(f"{name}={value}\n" for name, value in entry.items()).encode() + b"\n",
            capture_output=True,
            check=True,
        )

    def wipe(self):
        for path in self.folder.iterdir():
            path.unlink()


@pytest.fixture
def journal(program):
    if not (JOURNALCTL and JOURNAL_REMOTE):
        reason = "needs the packages systemd and systemd-journal-remote"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{reason}; with CI=true this test may not be skipped", pytrace=False)
        pytest.skip(reason)
    return Journal(program)


def test_the_last_lines_before_a_crash_are_read_after_the_reboot(home, journal):
    journal.log(CRASHED, xid(13))
    home.ok(*COLLECT, "--once")
    journal.log(CRASHED, xid(79))
    crash = time.time()
    journal.log(journal.this_boot, xid(48))

    with home.running(Kernel(host="n1")):
        home.await_rows(RAISED, [("13",), ("79",), ("48",)])
        journal.log(journal.this_boot, xid(63))
        home.await_rows(RAISED, [("13",), ("79",), ("48",), ("63",)])

    assert ("79",) in home.rows("SELECT code FROM faults", f"time:{crash}")
    assert home.rows("SELECT DISTINCT attrs['count'] FROM fault_history") == [("1",)]
    assert home.rows("FROM blind_spots") == []


def test_a_first_run_that_follows_reads_earlier_boots(home, journal):
    journal.log(CRASHED, xid(79))
    journal.log(journal.this_boot, "Linux version 6.1")

    with home.running(Kernel(host="n1")):
        home.await_rows("SELECT code, to_clock IS NULL FROM fault_history", [("79", False)])


def test_a_new_boots_first_line_is_followed_from_a_cursor_of_the_last(home, journal):
    journal.log(CRASHED, xid(79))
    journal.log(journal.this_boot, "Started a service", transport="journal")

    with home.running(Kernel(host="n1")):
        home.await_rows(RAISED, [("79",)])
        journal.log(journal.this_boot, xid(48))
        home.await_rows(RAISED, [("79",), ("48",)])


def test_a_journal_that_was_not_kept_across_the_reboot_is_a_blind_spot(home, journal):
    journal.log(CRASHED, xid(13))
    home.ok(*COLLECT, "--once")
    journal.log(CRASHED, xid(79))
    crash = time.time()
    journal.wipe()
    journal.log(journal.this_boot, xid(48))

    home.ok(*COLLECT, "--once")

    assert home.rows(RAISED) == [("13",), ("48",)]
    then = home.json("state", "--at", f"time:{crash}")
    assert not then["complete"]
    assert "not kept across boots" in then["coverage"]["notes"][0]
    assert home.json("state")["complete"]


def test_a_quiet_kernel_whose_old_lines_were_rotated_away_is_no_blind_spot(home, journal):
    journal.log(journal.this_boot, xid(13))
    (journal.folder / "system.journal").rename(old := journal.folder / "system@old.journal")
    journal.log(journal.this_boot, "Started a service", transport="journal")
    home.ok(*COLLECT, "--once")
    old.unlink()

    home.ok(*COLLECT, "--once")

    assert home.rows("FROM blind_spots") == []


def test_no_journal_at_all_is_an_error_whose_advice_works(home, journal, tmp_path):
    refused = home.run(*COLLECT, "--once")

    assert refused.exit_code == 2
    assert "shows no system journal" in refused.stderr
    assert "--kmsg" in refused.stderr
    (kmsg := tmp_path / "kmsg").write_text(f"4,1,1000,-;{xid(79)}\n")
    home.ok(*COLLECT, "--once", "--kmsg", kmsg)
    assert home.rows(RAISED) == [("79",)]
    assert home.json("state")["complete"]


def test_a_journal_with_no_kernel_lines_gives_a_warning(home, journal):
    journal.log(journal.this_boot, "Started a service", transport="journal")

    result = home.run(*COLLECT, "--once")

    assert result.exit_code == 0
    assert "has no kernel lines" in result.stderr
