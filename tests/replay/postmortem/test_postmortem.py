"""`impact`, `why`, `history` and `incident`, on histories written by hand."""

import pytest

from fabriclog import InvalidInput
from support.stories import GIB, Story


@pytest.fixture
def s():
    """n0 and n1 hang on one leaf each, and n2 on both. The first two share a PDU."""
    story = Story()
    story.declare("pdu", "pdu")
    story.declare("switch", "leaf0", "leaf1", "spine")
    story.declare("pool", "pool", bytes=100 * GIB)
    story.node("n0", domains=["pdu"], aliases=["host0"])
    story.node("n1", domains=["pdu"])
    story.node("n2")
    for pair in ("n0 leaf0", "n1 leaf1", "n2 leaf0", "n2 leaf1", "leaf0 spine", "leaf1 spine"):
        story.link(*pair.split())
    return story


def blamed(why):
    return [(cause.resource, cause.evidence) for cause in why.causes]


def test_impact_follows_domains_and_links_and_counts_blocks_once(s, tmp_path):
    s.grant("a", "n0/g0", tenant="red")
    s.grant("b", "n1/g1")
    s.grant("c", "n2/g0")
    s.write("n0/g0", 1, 2, 3, 3)
    s.write("n1/g1", 3, 4)
    s.write("pool", 1)
    s.write("n2/g0", 2, hash_space="another model")
    with s.opened(tmp_path) as state:
        pdu, leaf, alias = map(state.impact, ("pdu", "leaf0", "host0"))

    assert {"n0", "n1", "n0/g1", "n1/g1"} <= set(pdu.resources)
    assert (pdu.allocations, pdu.jobs, pdu.tenants) == (("a", "b"), ("a-job", "b-job"), ("red",))
    assert (pdu.kv_blocks_lost, pdu.kv_blocks_surviving) == (4, 1)
    assert (leaf.allocations, leaf.degraded_allocations) == (("a",), ("c",))
    assert "n2" in leaf.degraded and "n2" not in leaf.resources
    assert (alias.resource, alias.kv_blocks_lost, alias.kv_blocks_surviving) == ("n0", 3, 2)


def test_a_fault_is_judged_when_it_was_raised_and_back_to_its_since(s, tmp_path):
    s.grant("too-early", "n0/g0")
    s.release("too-early")
    since = s.grant("corrupted", "n0/g0")
    s.release("corrupted")
    s.grant("victim", "n0/g0")
    s.fault("n0/g0", "plain")
    s.fault("n0/g0", "silent", since=since)
    s.release("victim")
    s.grant("too-late", "n0/g0")
    with s.opened(tmp_path) as state:
        assert state.impact("plain").allocations == ("victim",)
        assert state.impact("silent").allocations == ("corrupted", "victim")
        assert state.impact("n0/g0").allocations == ("too-late",)
        with pytest.raises(InvalidInput, match="Did you mean silent"):
            state.impact("silemt")


def test_storage_says_how_many_more_parts_it_can_lose(s, tmp_path):
    s.declare("storage", "store", attrs={"data_shards": "8", "parity_shards": "2"})
    s.declare("disk", *(f"d{n}" for n in range(10)), parent="store")
    s.grant("a", memory={"store": GIB})
    for disk in ("d0", "d1", "d2"):
        s.fault(disk)
    with s.opened(tmp_path) as state:
        impacts = [state.impact(f"f:d{n}") for n in range(3)]

    margins = [(each.storage[0].can_lose, each.storage[0].data_lost) for each in impacts]
    assert margins == [(1, False), (0, False), (0, True)]
    assert [each.allocations for each in impacts] == [(), (), ("a",)]


def test_why_follows_causes_first_and_never_blames_the_innocent(s, tmp_path):
    s.fault("n0/g0")
    s.clear("n0/g0")
    granted = s.grant("a", "n0/g0", "n1/g0")
    s.fault("n0/g1")
    s.fault("n2")
    s.fault("n2~leaf0")
    s.fault("n1/g0", "its-own-doing", code="hot", after=granted)
    s.fault("n0", severity="degraded")
    cited = s.fault("pool")
    released = s.release("a", after=[granted, s.emit("note", "relay", cited, message="")])
    s.fault("n0/g0", "afterwards", after=released)
    with s.opened(tmp_path) as state:
        why = state.why("a-job")
        assert blamed(state.why("a")) == blamed(state.why(released)) == blamed(why)

    assert [each for each in blamed(why) if each[0]] == [("pool", "causal"), ("n0", "inferred")]
    assert why.causes[0].events == (cited,)


def test_a_root_ranks_above_the_timeouts_that_the_release_cites(s, tmp_path):
    s.grant("a", "n0/g0", "n0/g1", "n1/g0", "n1/g1")
    for _ in range(3):
        s.fault("n1~leaf1")
        s.clear("n1~leaf1")
    s.fault("n1~leaf1")
    timeouts = [s.fault(f"n{n // 2}/g{n % 2}", severity="app", kind="timeout") for n in range(4)]
    s.release("a", after=timeouts[0])
    with s.opened(tmp_path) as state:
        root, *symptoms = state.why("a").causes

    assert (root.resource, root.kind, root.repeats, root.symptom_of) == (
        "n1~leaf1",
        "fault",
        4,
        None,
    )
    assert {(each.kind, each.repeats, each.symptom_of) for each in symptoms} == {
        ("link_flap", 1, "n1~leaf1"),
        ("fault", 4, "n1~leaf1"),
    }


def test_what_is_cited_comes_before_its_domain_and_a_part_before_its_node(s, tmp_path):
    s.grant("a", "n0/g0")
    s.grant("b", claims=[{"resource": "n2", "gpu_milli": 2000}])
    first = s.fault("n0/g0")
    s.fault("n1/g0")
    s.fault("n1/g1")
    s.release("a", after=first)
    s.fault("n2/g1")
    s.fault("n2")
    s.release("b")
    with s.opened(tmp_path) as state:
        assert blamed(state.why("a")) == [("n0/g0", "causal"), ("pdu", "inferred")]
        assert blamed(state.why("b")) == [("n2/g1", "inferred"), ("n2", "inferred")]


def test_an_earlier_attempts_fault_is_not_blamed_and_no_evidence_is_said(s, tmp_path):
    s.grant("first", "n0/g0", job="j")
    released = s.release("first", after=s.fault("n0/g0"))
    s.release("second", after=s.grant("second", "n2/g0", job="j", after=released))
    with s.opened(tmp_path) as state:
        why = state.why("j")

    assert why.causes == ()
    assert why.notes[0].startswith("no evidence")


@pytest.mark.parametrize(
    ("resource", "gauge", "area"),
    [
        ("n0/g0", "step_ms", "gpu"),
        ("leaf1", "latency_us", "fabric"),
        ("pool", "latency_us", "pool"),
    ],
)
def test_a_slow_job_separates_gpu_fabric_and_pool(s, tmp_path, resource, gauge, area):
    s.grant("a", "n0/g0", "n0/g1", "n1/g0", memory={"pool": GIB})
    for name, watched in (("leaf1", "latency_us"), ("pool", "latency_us")):
        s.samples(name, watched, 5, 5, 5)
    for gpu in ("n0/g0", "n0/g1", "n1/g0"):
        s.samples(gpu, "step_ms", 5, 5, 5, *([] if area == "gpu" else [9, 9]))
    s.samples(resource, gauge, 12, 12)
    with s.opened(tmp_path) as state:
        why = state.why("a-job")

    assert blamed(why) == [(resource, "inferred")]
    assert why.areas == dict.fromkeys(("gpu", "fabric", "pool"), "normal") | {area: "suspect"}


def test_a_cut_off_producers_fault_is_not_ranked_by_its_clock(s, tmp_path):
    s.fault("n0/g0", by="n0")
    s.grant("a", "n0/g0", "n1/g0")
    s.fault("n1/g0")
    s.release("a")
    stretch = {"from_seq": 1, "to_seq": 1, "from_clock": 1, "to_clock": len(s.events)}
    s.emit("source.heartbeat", "n0", cut_off=[stretch])
    with s.opened(tmp_path) as state:
        why = state.why("a")

    assert [(c.resource, c.order_known) for c in why.causes] == [("n1/g0", True), ("n0/g0", False)]
    assert "order unknown for n0/g0" in why.notes[-1]


def test_history_has_the_parts_and_folds_repeats(s, tmp_path):
    s.grant("a", "n0/g0")
    s.fault("n2")
    for number in range(3):
        s.fault("n0/g0", f"xid{number}", kind="xid", code="79")
    s.release("a")
    s.emit("operator.acted", action="reboot", resource="host0")
    with s.opened(tmp_path) as state:
        node, job = state.history("host0", limit=4), state.history("a-job")

    assert [(entry.summary, entry.repeats) for entry in node.entries] == [
        ("a (a-job) gets 1 GPU on n0/g0", 1),
        ("fatal xid 79", 3),
        ("a (a-job) is released: FAILED", 1),
        ("reboot", 1),
    ]
    assert (node.subject, node.faults, node.failed_jobs, node.peer_faults) == (
        "n0",
        3,
        ("a-job",),
        0.5,
    )
    assert job.entries == node.entries[:3]


def test_an_incident_names_the_safe_save_and_counts_the_hours(s, tmp_path):
    hour = 3600
    early = s.fault("n2/g1", time=0)
    s.clear("n2/g1", time=1)
    s.grant("a", "n0/g0", "n0/g1", time=2)
    s.shard("good", 0, 100, time=hour)
    s.shard("good", 1, 100, time=hour)
    s.shard("torn", 0, 200, time=2 * hour)
    s.step(0, 250, time=3 * hour)
    s.fault("n0/g1", time=4 * hour)
    s.release("a", time=4.5 * hour)
    s.grant("b", "n1/g0", "n1/g1", job="a-job", time=5.5 * hour)
    with s.opened(tmp_path) as state:
        incident, earlier = state.incident(), state.incident(around=early)
        with state.at("clock:5") as quiet:
            assert quiet.incident().first_cause is None

    [loss] = incident.losses
    assert (incident.first_cause.resource, incident.impact.jobs) == ("n0/g1", ("a-job",))
    assert (loss.last_safe_save, loss.steps_since, loss.unsafe_saves) == ("good", 150, ("torn",))
    assert (loss.redone_gpu_hours, loss.undetected_gpu_hours, loss.restart_gpu_hours) == (6, 1, 2)
    assert incident.gpu_hours_lost == 9
    assert (earlier.first_cause.resource, earlier.losses) == ("n2/g1", ())
