"""Each detector on a history written by hand, where every case stands beside its near misses."""

import pytest

from fabriclog import InvalidInput
from support.cli import Cli
from support.stories import GIB, Story


@pytest.fixture
def s():
    return Story()


@pytest.fixture
def found(s, tmp_path):
    def find(kind, **options):
        with s.opened(tmp_path) as state:
            findings = state.findings(kinds=[kind], **options)
        ids = {f"{event['source']}/1#{event['seq']}" for event in s.events}
        assert all(each.events and set(each.events) <= ids for each in findings)
        assert len({each.subject for each in findings}) == len(findings)
        return {each.subject: each for each in findings}

    return find


def evidence(findings):
    return {subject: finding.evidence for subject, finding in findings.items()}


def test_shared_domain_failure(s, found):
    for pdu in ("hit", "two", "in-turn", "app", "one-node"):
        s.declare("pdu", pdu)
        for n in range(4):
            s.node(f"{pdu}{n}", 4, domains=[pdu])
    s.declare("pdu", "wide")
    s.declare("chassis", "tight", "idle", domains=["wide"])
    s.declare("gpu", "t0", "t1", "t2", "t3", parent="tight")
    for name in ("hit0", "hit1", "hit2", "two0", "two0/g0", "two1", "t0", "t1", "t2"):
        s.fault(name)
    for n in range(4):
        s.fault(f"in-turn{n}")
        s.clear(f"in-turn{n}")
        s.fault(f"app{n}", severity="app")
        s.fault(f"one-node0/g{n}")

    findings = found("shared_domain_failure")

    assert set(findings) == {"hit", "tight"}
    assert findings["hit"].message.endswith("silently: hit3")
    assert findings["tight"].message.endswith("silently: t3")


def test_a_switch_fails_through_its_links_and_a_pdu_through_its_chassis(s, found):
    s.declare("switch", "sw")
    s.declare("pdu", "pdu")
    for n in range(4):
        s.node(f"n{n}")
        s.link(f"n{n}", "sw")
    for chassis in ("c0", "c1"):
        s.declare("chassis", chassis, domains=["pdu"])
        s.declare("gpu", *(f"{chassis}g{n}" for n in range(3)), parent=chassis)
    for n in range(3):
        s.fault(f"n{n}~sw")
        s.fault(f"c0g{n}")
        s.fault(f"c1g{n}")

    assert set(found("shared_domain_failure")) == {"sw", "pdu"}


def test_pool_pressure_and_leaks(s, found):
    s.declare("pool", "full", "almost", "sampled", "resized", "p1", "p2", "p3", bytes=100 * GIB)
    s.grant("x", memory={"full": 50 * GIB, "almost": 79 * GIB})
    s.grant("y", memory={"full": 30 * GIB})
    s.release("y")
    s.samples("sampled", "used_bytes", 10 * GIB, 85 * GIB, 90 * GIB)
    for name, pool, sizes in (
        ("steady", "resized", (60, 60, 60)),
        ("leaks", "p1", (10, 30, 70)),
        ("breathes", "p2", (10, 40, 20, 50, 70)),
        ("small", "p3", (1, 2, 3, 4, 5)),
    ):
        for size in sizes:
            s.grant(name, memory={pool: size * GIB})

    pressure = found("pool_pressure")
    assert set(pressure) == {"full", "sampled"}
    assert "90%" in pressure["sampled"].message
    assert set(found("pool_leak")) == {"leaks"}
    assert set(found("pool_leak", config={"pool_leak": {"share": 0.05}})) == {"leaks", "small"}


def test_degraded(s, found):
    usual = (10, 10.2, 9.9, 10.1)
    s.node("n")
    s.samples("doubled", "latency_us", *usual, 20, 21)
    s.samples("halved", "throughput_gbps", *usual, 4)
    s.samples("lossy", "loss_ratio", 0, 0.001)
    s.samples("nearly-lossy", "loss_ratio", 0, 0.0009)
    s.samples("a-little", "latency_us", *usual, 12, 13)
    s.samples("one-spike", "latency_us", *usual, 50, 10)
    s.samples("faster", "latency_us", *usual, 2, 2)
    s.samples("always-slow", "latency_us", 900, 910, 905, 900)
    s.samples("noisy", "latency_us", 10, 25, 6, 18, 9, 30, 28)
    s.fault("n", severity="degraded")
    s.samples("n/g0", "latency_us", *usual, 40, 40)

    assert set(found("degraded")) == {"doubled", "halved", "lossy"}


def test_pause_storm(s, found):
    for switch in "abc":
        s.declare("switch", switch)
        for n in range(3):
            s.declare("nic", f"{switch}{n}")
            s.link(f"{switch}{n}", switch)
    for name in ("a2", "a", "a0", "b0", "b1"):
        s.samples(name, "pause_frames", 0, 5000, by=name)
    for name in ("c0", "c1", "c2"):
        s.samples(name, "pause_frames", 0, 5000, 0)

    assert evidence(found("pause_storm")) == {"a2": "inferred"}


def test_link_flap(s, found):
    for end, times in {"flaps": (0, 60, 120), "twice": (0, 60), "rarely": (0, 1e5, 2e5)}.items():
        s.link(end, "sw")
        for time in times:
            s.fault(f"{end}~sw", time=time)
            s.clear(f"{end}~sw", time=time + 30)
    s.link("stays-down", "sw")
    s.declare("gpu", "gpu")
    for _ in range(3):
        s.fault("stays-down~sw")
        s.fault("gpu")
        s.clear("gpu")

    assert evidence(found("link_flap")) == {"flaps~sw": "causal"}


def test_unreachable_peers(s, found):
    s.declare("switch", "ib", "nvswitch")
    for name in ("chain", "mesh", "one-way", "two-halves", "hub", "bare", "left", "right"):
        s.node(name, 3)
    for name, pairs in {"chain": ("01", "12"), "mesh": ("01", "12", "02")}.items():
        for a, b in pairs:
            s.link(f"{name}/g{a}", f"{name}/g{b}", "nvlink")
    s.link("one-way/g0", "one-way/g1", "nvlink", one_way=True)
    s.link("two-halves/g0", "two-halves/g1", "nvlink", one_way=True)
    s.link("two-halves/g1", "two-halves/g0", "nvlink", one_way=True)
    for n in range(3):
        s.link(f"hub/g{n}", "nvswitch", "nvlink")
    for name in ("left", "right"):
        s.link(f"{name}/g0", f"{name}/g1", "nvlink")
        s.link(name, "ib")
    for name, gpus in {
        "chain": 3,
        "mesh": 3,
        "one-way": 2,
        "two-halves": 2,
        "hub": 3,
        "bare": 3,
    }.items():
        s.grant(name, *(f"{name}/g{n}" for n in range(gpus)))
    s.grant("two-hosts", "left/g0", "left/g1", "right/g0", "right/g1")

    assert set(found("unreachable_peers")) == {"chain", "one-way"}


def test_torn_save(s, found):
    for job in ("whole", "mixed", "overtaken", "concurrent", "moved-on", "ended", "writing"):
        s.grant(job, job=job)
        s.shard("s", 0, 100, job=job)
    s.shard("s", 1, 100, job="whole")
    s.step(0, 101, job="whole")
    s.shard("s", 1, 110, job="mixed")
    s.shard("s", 1, 100, job="overtaken", after=s.step(0, 101, job="overtaken"))
    s.step(0, 101, job="concurrent")
    s.shard("s", 1, 100, job="concurrent")
    s.step(0, 101, job="moved-on")
    s.release("ended")
    # After a restart from an older save, the steps of the first attempt tear nothing.
    s.grant("r1", job="restarted")
    released = s.release("r1", after=s.step(0, 900, job="restarted"))
    granted = s.grant("r2", job="restarted", after=released)
    for step in (500, 600):
        for rank in (0, 1):
            s.shard("latest", rank, step, job="restarted", after=granted)

    assert set(found("torn_save")) == {"mixed", "overtaken", "moved-on", "ended"}


def test_stale_read(s, found):
    s.write("pool", 1, 2, version=1)
    newer = s.write("writer", 1, version=2)
    elsewhere = s.write("stranger", 2, version=9, hash_space="other")
    s.read("stale", "pool", 1, version=1, after=s.emit("note", "relay", newer, message=""))
    s.read("concurrent", "pool", 1, version=1)
    s.read("fresh", "writer", 1, version=2, after=newer)
    s.read("other-space", "pool", 2, version=1, after=[newer, elsewhere])

    assert evidence(found("stale_read")) == {"stale": "causal"}


def test_unflushed_kv(s, found):
    s.declare("pool", "pool")
    s.node("n", 1)
    for block, holder in enumerate(("n/g0", "cleared", "flushed", "in-flight", "alive")):
        s.write(holder, block, version=1)
        s.write("pool", block, version=1)
        s.write(holder, block, version=2)
    s.write("plain", 9)
    s.write("pool", 2, version=2)
    for name in ("n", "flushed", "in-flight", "plain"):
        s.fault(name)
    s.fault("alive", severity="degraded")
    s.emit("kv.cleared", "cleared", holder="cleared")
    s.emit("kv.cleared", holder="n/g0")
    s.write("pool", 3, version=2)

    assert evidence(found("unflushed_kv")) == {"n/g0": "inferred", "cleared": "causal"}


def test_read_after_evict(s, found):
    s.write("h", 1, 2, 2, 3)
    s.read("before", "h", 1)
    evicted = s.emit("kv.evicted", "h", holder="h", blocks=[1, 2, 3])
    s.write("h", 3)
    for reader, block in {"late": 1, "second-copy": 2, "rewritten": 3, "never-there": 4}.items():
        s.read(reader, "h", block, after=evicted)
    s.read("a-miss", "h", 2, 1, tokens=32, hit_tokens=16, after=evicted)
    s.read("unordered", "h", 1)

    assert evidence(found("read_after_evict")) == {"late": "causal", "unordered": "inferred"}


def test_unauthorized_and_bulk_reads(s, found):
    s.declare("pool", "pool", "other")
    s.node("n")
    s.node("m")
    s.node("k")
    s.write("pool", *range(40))
    s.grant("a", "n/g0", memory={"pool": GIB})
    s.grant("b", "m/g0", memory={"other": GIB})
    s.grant("c", "k/g0", memory={"pool": GIB})
    s.read("n/g0", "pool", *range(10))
    s.read("n", "pool", 1)
    s.read("m/g0", "pool", 1)
    s.read("k/g0", "pool", 1)
    s.release("c")
    s.read("k/g0", "pool", 1)
    for _ in range(9):
        s.read("a-job", "pool", *range(5))
    for start in range(0, 36, 4):
        s.read("thief", "pool", *range(start, start + 4))

    assert evidence(found("unauthorized_read")) == {
        "m/g0": "causal",
        "k/g0": "inferred",
        "thief": "causal",
    }
    assert {name: f.message for name, f in found("bulk_read").items()} == {
        "thief": "it read at least 35 of the 40 blocks in pool"
    }


def test_stale_leader(s, found):
    s.grant("early", by="old", term=1)
    elected = s.grant("new", by="new", term=2)
    s.grant("unaware", by="old", term=1)
    s.grant("aware", by="old", term=1, after=elected)
    s.grant("later", by="new", term=2)
    s.grant("no-term")

    assert evidence(found("stale_leader")) == {"unaware": "inferred", "aware": "causal"}


def test_granted_while_faulty(s, found):
    s.node("n", 5)
    s.node("m", domains=["pdu"])
    s.grant("resized", "n/g3")
    raised = s.fault("n/g0")
    s.fault("pdu")
    s.fault("n/g1", severity="degraded")
    s.fault("n/g3")
    s.fault("n/g2")
    s.clear("n/g2")
    s.grant("through-domain", "m/g0")
    s.grant("knowingly", "n/g0", after=raised)
    s.grant("only-degraded", "n/g1")
    s.grant("mended", "n/g2")
    s.grant("resized", "n/g3", "n/g4")

    assert evidence(found("granted_while_faulty")) == {
        "knowingly": "causal",
        "through-domain": "inferred",
    }


def test_clock_skew(s, found):
    cause = s.emit("note", "ahead", message="", time=1300)
    for source in ("a", "b", "c"):
        last = s.emit("note", source, cause, message="", time=1000)
    s.emit("note", "slightly-behind", last, message="", time=999.5)

    findings = found("clock_skew")

    assert set(findings) == {"ahead"}
    assert "at least 300.0 s ahead of a, b, c" in findings["ahead"].message


@pytest.mark.parametrize("timed", [True, False])
def test_silent_source(s, found, timed):
    s.declare("rack", "r")
    for beat in range(30):
        for source, offset in {"steady": 0, "skewed": -9000, "silent": 0, "closed": 0}.items():
            time = {"time": 10_000 + 30 * beat + offset} if timed else {}
            if beat < 4 or source in ("steady", "skewed"):
                s.emit("source.heartbeat", source, **time)
            elif (source, beat) == ("closed", 4):
                s.emit("source.closed", source, **time)

    assert set(found("silent_source")) == {"silent"}


def test_the_command_lists_saves_and_checks(s, tmp_path):
    s.grant("x", term=2)
    s.grant("y", term=1)
    s.release("nothing")
    cli = Cli(tmp_path)
    cli.append(*s.events)

    listed = cli.json("findings", "--save")

    assert [(row["kind"], row["subject"]) for row in listed] == [
        ("stale_leader", "y"),
        ("unmatched_release", "nothing"),
    ]
    assert cli.rows("SELECT kind, position FROM saved_findings") == [
        (row["kind"], "head") for row in listed
    ]
    assert cli.run("findings", "--check").exit_code == 1
    assert cli.ok("findings", "--check", "--at", "clock:1") == "No findings.\n"
    assert len(cli.json("findings", "--subject", "y")) == 1
    assert cli.run("verify").exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[pool_lake]", "'pool_lake' is not one of the tables"),
        ("[pool_leak]\nsize = 1", "has no 'size'"),
        ("[pool_leak]\nshare = 80", "share must be a fraction up to 1"),
        ("[pool_leak]\ngrowths = 'two'", "must be a number"),
        ("share 0.5", "is not TOML"),
    ],
)
def test_bad_thresholds_are_refused(found, tmp_path, text, cause):
    (config := tmp_path / "limits.toml").write_text(text, encoding="utf-8-sig")
    with pytest.raises(InvalidInput, match=cause):
        found("pool_leak", config=config)
