"""Each rule of replay/postmortem/causes/rules.py, on a case that it admits and on its near miss."""

import pytest

from fabriclog.replay.postmortem.causes import rules
from support.nights import END, HOUR, LINK, MINUTE, XID_79, Night
from support.stories import GIB, Story


@pytest.fixture
def night():
    return Night()


@pytest.fixture
def why(night, tmp_path):
    def ask(*jobs, **options):
        with night.opened(tmp_path) as state:
            answers = [state.why(job, **options) for job in jobs]
        return answers if jobs[1:] else answers[0]

    return ask


def blamed(answer):
    return [cause.resource for cause in answer.causes if cause.symptom_of is None]


def excuse(answer):
    assert answer.causes == ()
    [seen] = answer.also_seen
    return seen.reason


def test_every_rule_has_its_tests():
    tested = [name for name in globals() if name.startswith("test_")]
    assert [r.__name__ for r in rules.RULES if not any(r.__name__ in name for name in tested)] == []


def test_a_cause_must_have_touched_what_the_job_held(night, why):
    night.job("hit", "n0")
    night.job("beside", "n1")
    night.at(0, night.grant, "named", "n2/g0", job="named")
    night.at(END, night.release, "named")
    night.trouble(MINUTE, "n0/g3", **XID_79)
    night.trouble(MINUTE, "n2/g1", **XID_79)

    hit, beside, named = why("hit", "beside", "named")

    assert [(c.resource, c.host, c.evidence) for c in hit.causes] == [("n0/g3", "n0", "inferred")]
    assert (hit.verdict, beside.verdict, named.verdict) == ("hardware", "unknown", "unknown")
    assert (beside.causes, beside.also_seen, named.causes, named.also_seen) == ((), (), (), ())
    assert "import their journal or dmesg" in " ".join(beside.notes)


@pytest.mark.parametrize(
    ("reason", "fault", "verdict", "is_cause"),
    [
        ("FAILED", XID_79, "hardware", True),
        ("FAILED", {"kind": "xid", "code": "63", "severity": "info"}, "unknown", False),
        ("FAILED", {"kind": "thermal", "severity": "degraded"}, "unknown", False),
        ("FAILED", {"kind": "xid", "code": "31", "severity": "app"}, "software", True),
        ("OUT_OF_MEMORY", {"kind": "oom", "severity": "app"}, "software", True),
        ("OUT_OF_MEMORY", XID_79, "software", False),
        ("NODE_FAIL", {"kind": "xid", "code": "31", "severity": "app"}, "hardware", False),
        ("CANCELLED by 0", XID_79, "hardware", True),
        (
            "CANCELLED by 0",
            {"kind": "xid", "code": "74", "severity": "degraded"},
            "cancelled",
            False,
        ),
        ("TIMEOUT", {"kind": "xid", "code": "31", "severity": "app"}, "time_limit", False),
        ("PREEMPTED", {"kind": "xid", "code": "74", "severity": "degraded"}, "preempted", False),
        ("COMPLETED", XID_79, None, False),
    ],
)
def test_can_do_this_harm(night, why, reason, fault, verdict, is_cause):
    night.job("j", "n0 n1", reason)
    night.trouble(20, "n0/g0", **fault)

    answer = why("j")

    assert answer.verdict == verdict
    assert [c.resource for c in (answer.causes if is_cause else answer.also_seen)] == ["n0/g0"]
    assert (answer.advice is None) == (verdict is None)


def test_was_in_use_a_link_serves_only_jobs_of_several_hosts(night, why):
    night.job("wide", "n0 n1")
    night.job("alone", "n2")
    night.trouble(11 * MINUTE, "n0/ib0", 120, **LINK)
    night.trouble(MINUTE, "n2/ib0", **LINK)

    wide, alone = why("wide", "alone")

    assert blamed(wide) == ["n0/ib0"]
    assert excuse(alone) == "a job on one host does not need it"


def test_was_in_use_an_ethernet_port_is_spare_beside_infiniband(night, why):
    night.job("over-ib", "n0 n1")
    night.job("beside-eth", "n2 n3")
    night.trouble(MINUTE, "n0/ib0", attrs={"port": "ib0"}, **LINK)
    night.trouble(MINUTE, "n2/eth0", attrs={"port": "ens1f0"}, **LINK)

    over_ib, beside_eth = why("over-ib", "beside-eth")

    assert blamed(over_ib) == ["n0/ib0"]
    assert "Ethernet" in excuse(beside_eth)


def test_was_in_use_an_oom_kill_is_of_the_job_that_it_names(night, why):
    night.job("71", "n0", gpus=2)
    night.job("72", "n0", gpus=2)
    night.job("80_3", "n1")
    night.trouble(5, "n0", kind="oom", severity="app", attrs={"job": "71"})
    night.trouble(5, "n1", kind="oom", severity="app", attrs={"job": "84"})

    named, neighbour, task = why("71", "72", "80_3")

    assert (named.verdict, task.verdict) == ("software", "software")
    assert excuse(neighbour) == "it is about 71"


def test_was_in_use_the_scheduler_may_say_which_node_failed(night, why):
    night.job("j", "n0 n1", "NODE_FAIL", attrs={"failed_node": "n1"})
    night.trouble(MINUTE, "n0/ib0", 90, **LINK)

    answer = why("j")

    assert [(cause.kind, cause.host) for cause in answer.causes] == [("node_failure", "n1")]
    assert "it was n1 that failed" in answer.also_seen[0].reason


@pytest.mark.parametrize(
    ("resource", "fault", "lasts", "is_cause"),
    [
        ("n0/ib0", LINK, 20, True),
        ("n0/ib0", LINK, 3, False),
        (
            "n0",
            {"kind": "filesystem", "code": "nfs_not_responding", "severity": "degraded"},
            600,
            True,
        ),
        (
            "n0",
            {"kind": "filesystem", "code": "nfs_not_responding", "severity": "degraded"},
            40,
            False,
        ),
    ],
)
def test_lasted_long_enough(night, why, resource, fault, lasts, is_cause):
    night.job("j", "n0 n1")
    night.trouble(10.5 * MINUTE, resource, lasts, **fault)

    answer = why("j")

    assert blamed(answer) == [resource] if is_cause else "retries cover" in excuse(answer)


@pytest.mark.parametrize(
    ("resource", "fault", "late", "is_cause"),
    [
        ("n0/g0", XID_79, 2 * MINUTE, True),
        ("n0/g0", XID_79, 8 * MINUTE, False),
        ("n0", {"kind": "not_responding"}, 0, True),
        ("n0", {"kind": "not_responding"}, 8 * MINUTE, True),
        ("n0", {"kind": "not_responding"}, 20 * MINUTE, False),
    ],
)
def test_came_before_the_end(night, why, resource, fault, late, is_cause):
    night.job("j", "n0 n1")
    night.trouble(-late, resource, **fault)

    assert blamed(why("j")) == [resource] * is_cause


def test_needs_no_wrong_clock_if_the_next_job_was_hit_or_the_host_dated_the_end(night, why):
    for host, next_ends in {"n0": END + 3 * MINUTE + 5, "n1": END + MINUTE}.items():
        night.job(f"before-{host}", host)
        night.job(f"next-{host}", host, start=END + 10, end=next_ends)
        night.trouble(-3 * MINUTE, f"{host}/g0", **XID_79)
    night.job("own-bug", "n2")
    night.trouble(-4 * MINUTE, "n2/g1", **XID_79)
    night.trouble(5, "n2/g0", kind="xid", code="31", severity="app")

    answers = why("before-n0", "next-n0", "before-n1", "own-bug")

    assert list(map(blamed, answers)) == [[], ["n0/g0"], ["n1/g0"], ["n2/g0"]]


def test_a_fault_after_the_end_is_no_second_cause(night, why):
    night.job("j", "n0 n1")
    night.trouble(11 * MINUTE, "n0/g0", **XID_79)
    night.trouble(-2 * MINUTE, "n1/g0", kind="xid", code="95")

    assert blamed(why("j")) == ["n0/g0"]


def test_was_still_broken(night, why):
    night.trouble(3 * HOUR, "n0/g0", **XID_79)
    night.trouble(3 * HOUR, "n1/g0", **XID_79)
    night.trouble(3 * HOUR, "n2/g0", HOUR, **XID_79)
    night.job("at-once", "n0", start=END - MINUTE)
    night.job("ran-on", "n1", start=END - 2 * HOUR)
    night.job("mended", "n2", start=END - MINUTE)

    at_once, ran_on, mended = why("at-once", "ran-on", "mended")

    assert blamed(at_once) == ["n0/g0"]
    assert excuse(ran_on) == "the job ran for 2 h in spite of it"
    assert (mended.causes, mended.also_seen) == ((), ())


@pytest.mark.parametrize(
    ("hosts", "gpus", "resource", "fault", "fits", "outlived"),
    [
        ("n0 n1", 8, "n0/g0", XID_79, 80, 180),
        ("n0", 4, "n0/g0", XID_79, 30, 40),
        ("n0", 1, "n0/g0", XID_79, 5, 12),
        ("n0 n1", 8, "n0/ib0", LINK, 30, 45),
        ("n0 n1", 8, "n0", {"kind": "lockup", "code": "soft", "severity": "degraded"}, 11, 20),
    ],
)
@pytest.mark.parametrize("is_cause", [True, False])
def test_came_shortly_before(night, why, hosts, gpus, resource, fault, fits, outlived, is_cause):
    night.job("j", hosts, gpus=gpus)
    night.trouble((fits if is_cause else outlived) * MINUTE, resource, 4 * MINUTE, **fault)

    answer = why("j")

    assert blamed(answer) == [resource] if is_cause else "the job outlived it by" in excuse(answer)


def test_came_shortly_before_by_the_thresholds_of_a_site(night, why):
    night.job("j", "n0 n1")
    night.trouble(50 * MINUTE, "n0/ib0", 300, **LINK)

    assert blamed(why("j", config={"causes": {"timeout_minutes": 65}})) == ["n0/ib0"]


def test_stopped_the_work_and_a_stall_proves_a_long_hang(night, why):
    night.job("worked-on", "n0 n1")
    night.job("stalled", "n2 n3")
    night.trouble(20 * MINUTE, "n0/ib0", 300, **LINK)
    night.trouble(4 * HOUR, "n2/g0", **XID_79)
    for minute in range(1, 600, 2):
        night.at(minute * MINUTE, night.step, 0, minute, "worked-on")
        if minute < 360:
            night.at(minute * MINUTE, night.step, 0, minute, "stalled")

    worked_on, stalled = why("worked-on", "stalled")

    assert excuse(worked_on) == "the job went on making progress"
    assert blamed(stalled) == ["n2/g0"]


def test_fits_no_other_job_better(night, why):
    night.job("victim", "n0", gpus=1, end=END - 20 * MINUTE)
    night.job("bug", "n0", gpus=4)
    night.job("hung", "n1", gpus=4)
    for host in ("n0", "n1"):
        night.trouble(20 * MINUTE + 9, f"{host}/g5", kind="xid", code="48")

    victim, bug, hung = why("victim", "bug", "hung")

    assert (blamed(victim), blamed(hung)) == (["n0/g5"], ["n1/g5"])
    assert excuse(bug) == "victim shared the host, and its end fits better"


def test_needs_no_wrong_clock_if_a_neighbour_ended_in_its_wake(night, why):
    night.job("bug", "n0", gpus=1, end=END - 30)
    night.job("victim", "n0", gpus=1, end=END + 20)
    night.job("skewed", "n1", gpus=1, end=END - 30)
    night.trouble(0, "n0/g0", **XID_79)
    night.trouble(0, "n1/g0", **XID_79)

    assert list(map(blamed, why("bug", "victim", "skewed"))) == [[], ["n0/g0"], ["n1/g0"]]


def test_is_no_echo(night, why):
    drain = {"kind": "drain", "severity": "degraded", "message": "NHC: 7 GPUs, expected 8"}
    night.job("outlived", "n0", gpus=1)
    night.job("unlogged", "n1")
    night.trouble(20 * MINUTE, "n0/g5", **XID_79)
    night.trouble(MINUTE, "n0", **drain)
    night.trouble(MINUTE, "n1", **drain)

    outlived, unlogged = why("outlived", "unlogged")

    assert (outlived.causes, blamed(unlogged)) == ((), ["n1"])


def test_what_is_cited_stays_first_whatever_times_and_topology_say(tmp_path):
    s = Story()
    s.node("n0")
    s.node("far")
    cited = s.fault("far", severity="degraded", kind="thermal", time=0)
    s.clear("far", time=60)
    s.grant("a", "n0/g0", time=HOUR)
    s.fault("n0/g0", time=END - 5, **XID_79)
    s.release("a", after=cited, time=END)
    with s.opened(tmp_path) as state:
        why, incident = state.why("a"), state.incident()

    assert [(c.resource, c.evidence) for c in why.causes] == [
        ("far", "causal"),
        ("n0/g0", "inferred"),
    ]
    assert incident.first_cause == why.causes[0]


def test_a_live_clock_that_is_hours_wrong_yields_to_logical_order(tmp_path):
    s = Story()
    s.node("n0")
    s.grant("a", "n0/g0", time=END - HOUR)
    s.fault("n0/g0", by="n0", time=END - 8 * HOUR, **XID_79)
    s.release("a", time=END)
    with s.opened(tmp_path) as state:
        assert blamed(state.why("a")) == ["n0/g0"]


def test_what_follows_a_fault_is_its_symptom(night, why):
    night.declare("switch", "n0/nvswitch", parent="n0")
    night.job("j", "n0 n1")
    night.trouble(11 * MINUTE, "n0/g0", **XID_79)
    night.trouble(11 * MINUTE - 12, "n0/nvswitch", kind="sxid", code="20034")
    night.trouble(30, "n1/g0", kind="nccl", code="timeout", severity="app")
    night.trouble(-3 * MINUTE, "n0", kind="drain", severity="degraded", message="NHC: GPU lost")

    root, *symptoms = why("j").causes

    assert (root.resource, root.symptom_of) == ("n0/g0", None)
    assert [(each.resource, each.symptom_of) for each in symptoms] == [
        (name, "n0/g0") for name in ("n0/nvswitch", "n1/g0", "n0")
    ]


def test_a_host_that_a_job_starved_is_no_hardware_failure(night, why):
    night.job("greedy", "n0", "NODE_FAIL")
    night.job("unlucky", "n1", "NODE_FAIL")
    night.trouble(6 * MINUTE, "n0", kind="oom", code="host", severity="app")
    night.trouble(6 * MINUTE, "n1", kind="oom", code="cgroup", severity="app", attrs={"job": "x"})
    for host in ("n0", "n1"):
        night.trouble(0, host, kind="not_responding")

    assert [answer.verdict for answer in why("greedy", "unlucky")] == ["software", "hardware"]


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        *(({"kind": kind}, "software") for kind in ("oom_kill", "OOMKilled", "cuda_oom", "hang")),
        ({"kind": "xid", "code": "31"}, "software"),
        ({"kind": "nccl_timeout"}, "unknown"),
        (
            {"kind": "oom", "severity": "app", "attrs": {"service": "dcgm-exporter.service"}},
            "unknown",
        ),
        ({"kind": "gpu_hang"}, "hardware"),
        ({"kind": "machine room"}, "hardware"),
    ],
)
def test_a_programs_own_fault_drains_no_host_at_any_severity(night, tmp_path, fault, verdict):
    night.job("j", "n0")
    night.trouble(5, "n0", **fault)
    with night.opened(tmp_path) as state:
        assert state.why("j").verdict == verdict
        assert [each.action for each in state.hosts().hosts] == ["drain"] * (verdict == "hardware")


def test_pods_that_time_out_are_hit_by_the_fault_of_a_pod_that_hangs(night, tmp_path):
    for number in range(3):
        night.at(0, night.grant, f"pod{number}", f"n{number}/g0", job="train")
    night.trouble(10 * MINUTE, "n0/g0", **XID_79)
    night.at(END, night.release, "pod1")
    night.at(END, night.release, "pod2")
    with night.opened(tmp_path) as state:
        why, listed = state.why("train"), state.incidents()

    assert (blamed(why), listed.unexplained.failed_attempts) == (["n0/g0"], 0)
    assert listed.incidents[0].gpu_hours_lost == pytest.approx(2 * 40 / 60)


def test_a_cited_cancellation_stays_first_and_the_fault_behind_it_is_the_verdict(tmp_path):
    s = Story()
    s.node("n0")
    s.grant("a", "n0/g0", time=0)
    s.fault("n0/g0", time=HOUR, **XID_79)
    act = s.emit("operator.acted", action="cancel", message="its GPU is dead", time=HOUR + 600)
    s.release("a", "CANCELLED", after=act, time=HOUR + 600)
    with s.opened(tmp_path) as state:
        why, incident = state.why("a"), state.incident()

    assert [(c.kind, c.evidence) for c in why.causes] == [
        ("operator.acted", "causal"),
        ("fault", "inferred"),
    ]
    assert (why.verdict, incident.first_cause.resource, len(incident.losses)) == (
        "hardware",
        "n0/g0",
        1,
    )


def steps(story, job, times):
    story.grant(job, *times, job=job, memory={"pool": GIB})
    for turn in range(8):
        for number, (gpu, usual) in enumerate(times.items()):
            wobble = 1 + 0.03 * ((turn * 5 + number * 3) % 7 - 3)
            story.samples(
                gpu, "step_ms", usual(turn) * wobble if callable(usual) else usual * wobble
            )


def test_a_straggler_is_slower_than_its_peers_and_a_stage_or_noise_is_none(night, tmp_path):
    def gpus(host):
        return [f"{host}/g{n}" for n in range(8)]

    steps(night, "one", dict.fromkeys(gpus("n0"), 500) | {"n0/g5": 1000})
    steps(night, "stage", dict.fromkeys(gpus("n1"), 500) | dict.fromkeys(gpus("n1")[6:], 1000))
    noise = [900, 300, 1400, 500, 250, 1100, 400, 700, 1600, 350, 600]
    steps(
        night,
        "noisy",
        {g: lambda t, n=n: noise[(t * (n + 1) + n) % 11] for n, g in enumerate(gpus("n2"))},
    )
    with night.opened(tmp_path) as state:
        one, stage, noisy = map(state.why, ("one", "stage", "noisy"))

    assert [(cause.kind, cause.resource) for cause in one.causes] == [("straggler", "n0/g5")]
    assert (one.verdict, stage.verdict, noisy.verdict) == ("hardware", None, None)
