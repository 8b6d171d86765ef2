"""The commands share one model, so they agree with each other, whatever else the log has."""

import random
from itertools import combinations

import pytest

import fabriclog
from fabriclog.operations.simulate import write_night
from support.nights import END, HOUR, LINK, MINUTE, XID_79, Night
from support.stories import GIB, Story


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    with fabriclog.open(folder / "home", create=True) as recorder:
        fabriclog.import_files(
            recorder, write_night(folder / "files", seed=77, nodes=64).logs, tz="UTC"
        )
        with recorder.at() as state:
            yield state


@pytest.mark.xdist_group("agreement")
def test_why_incident_and_incidents_agree_on_a_night(imported):
    listed = imported.incidents().incidents
    releases = [loss.event for each in listed for loss in each.losses if loss.event]

    assert len(releases) == len(set(releases)) > 10, "a failed attempt is in one incident at most"
    for incident in listed[:12]:
        opened = imported.incident(incident.event)
        assert (opened.first_cause, opened.losses) == (incident.first_cause, incident.losses)
        for loss in (each for each in incident.losses if each.event):
            why = imported.why(loss.event)
            assert (why.causes[0].resource, why.verdict) == (
                incident.first_cause.resource,
                incident.verdict,
            )
            assert loss.job in incident.impact.jobs


@pytest.mark.xdist_group("agreement")
def test_incidents_report_and_history_agree_on_a_night(imported):
    listed = imported.incidents()
    [lost] = (
        imported.report("reliability.work_lost").topics["reliability"]["work_lost"].rows.to_pylist()
    )
    parts = [
        each.gpu_hours_lost or 0
        for each in (*listed.incidents, listed.unexplained, listed.preempted)
    ]

    assert sum(parts) == pytest.approx(listed.gpu_hours_lost) == lost["gpu_hours_lost"]
    assert listed.failed_attempts == lost["failed_attempts"]
    on_hosts = [
        i for i in listed.incidents if i.verdict == "hardware" and i.first_cause.host and i.losses
    ]
    assert on_hosts
    for incident in on_hosts[:3]:
        ended = {loss.job for loss in incident.losses if loss.event}
        assert ended <= set(imported.history(incident.first_cause.host).failed_jobs)


def troubled(spelling=lambda name: name, noise=0):
    """A dead GPU, a dead leaf and a bug. Faults and claims name resources as `spelling` says."""
    night = Night(0)
    night.declare("switch", "leaf0", aliases=["0xleaf0"])
    night.declare("switch", "leaf1", "spine")
    for number in range(12):
        host = f"n{number}"
        night.declare("node", host, aliases=[f"{host}.example"])
        night.link(host, "leaf0" if number in (2, 3) else "leaf1")
        for gpu in range(2):
            aliases = [f"{host}/gpu{gpu}", f"{host}/0000:{gpu}b:00"]
            night.declare(
                "gpu", f"GPU-{number}-{gpu}", parent=host, gpu_milli=1000, aliases=aliases
            )
    night.link("leaf0", "spine")
    night.link("leaf1", "spine")
    for job, gpus in {"a": "0-0 0-1 1-0", "b": "2-0 4-0", "c": "5-0"}.items():
        night.at(0, night.grant, job, *(spelling(f"GPU-{gpu}") for gpu in gpus.split()), job=job)
        night.at(END - HOUR, night.release, job)
    night.trouble(HOUR + 11 * MINUTE, spelling("GPU-1-0", "0000:{}b:00"), **XID_79)
    night.trouble(HOUR + 3 * MINUTE, spelling("leaf0"))
    night.at(END, night.emit, "operator.acted", action="inspect")
    draw = random.Random(noise)
    for _ in range(noise):
        host = f"n{draw.randrange(6, 12)}"
        resource, fault = draw.choice(
            [(f"{host}/gpu0", XID_79), (f"{host}~leaf1", LINK), (host, {})]
        )
        night.trouble(draw.uniform(2, 10) * HOUR, resource, draw.choice([3, 600]), **fault)
    return night


def by_alias(name, slot="gpu{}"):
    if name == "leaf0":
        return "0xleaf0"
    _, host, gpu = name.split("-")
    return f"n{host}/{slot.format(gpu)}"


def answers(night, home):
    with night.opened(home) as state:
        return {
            "why": [
                (w.verdict, [(c.resource, c.host, c.place) for c in w.causes])
                for w in map(state.why, "abc")
            ],
            "incidents": [
                (each.first_cause.resource, each.impact.jobs, each.gpu_hours_lost)
                for each in state.incidents().incidents
                if each.losses
            ],
            "hosts": [(h.host, h.action) for h in state.hosts().hosts if int(h.host[1:]) < 6],
            "lost": state.incidents().gpu_hours_lost,
            "faulted": state.overview().totals["gpu_milli_faulted"],
            "faults of n1": state.overview(resource="n1.example").sections["faults"].total,
            "history": state.history("n1").failed_jobs,
        }


def test_aliases_and_unrelated_faults_change_no_answer(tmp_path):
    plain = answers(troubled(lambda name, slot=None: name), tmp_path / "plain")

    assert plain["why"] == [
        ("hardware", [("GPU-1-0", "n1", "n1/gpu0")]),
        ("hardware", [("leaf0", None, "leaf0")]),
        ("unknown", []),
    ]
    assert (plain["faulted"], plain["faults of n1"], plain["hosts"]) == (5000, 1, [("n1", "drain")])
    assert answers(troubled(by_alias), tmp_path / "aliased") == plain
    assert answers(troubled(by_alias, noise=40), tmp_path / "noisy") == plain


def test_what_a_dead_leaf_cuts_off_is_lost_to_impact_state_and_report_alike(tmp_path):
    with troubled(by_alias).opened(tmp_path) as state:
        lost = state.impact("leaf0").kinds["gpu"]
        [hours] = (
            state.report("capacity.gpu_hours").topics["capacity"]["gpu_hours"].rows.to_pylist()
        )

    assert lost == 4
    # Three idle GPUs for 63 minutes, the one that b held for 60, and the dead GPU for 60.
    assert hours["out_of_service"] == pytest.approx((3 * 63 + 2 * 60) / 60)


@pytest.mark.parametrize("changes", [10, 200])
def test_unrelated_changes_of_topology_move_no_blame(tmp_path, changes):
    s = Story()
    s.declare("pdu", "A", "B")
    for number in range(3):
        s.node(f"n{number}", domains=["A"])
    for turn in range(changes):
        s.declare("node", "spare", domains=[f"elsewhere{turn}"])
        if turn == changes // 2:
            for number in range(3):
                s.fault(f"n{number}")
            for number in range(3):
                s.declare("node", f"n{number}", domains=["B"])
    with s.opened(tmp_path) as state:
        assert [each.subject for each in state.findings(kinds="shared_domain_failure")] == ["A"]


@pytest.mark.parametrize("scenario", ["outage", "leak", "nvlink", "pause-storm", "two-leaders"])
def test_every_causal_claim_passes_order(tmp_path, scenario):
    with fabriclog.open(tmp_path, create=True) as recorder:
        victim = fabriclog.simulate(recorder, scenario, events=3000).planted.victim
        with recorder.at() as state:
            why = state.why(victim)
            pairs = [(e, why.event) for c in why.causes if c.evidence == "causal" for e in c.events]
            assert pairs
            assert {state.order(*pair).relation for pair in pairs} == {"before"}
            for finding in (each for each in state.findings() if each.evidence == "causal"):
                pairs += combinations(finding.events, 2) if finding.kind != "overcommit" else ()
            orders = [state.order(*pair) for pair in pairs]

    assert {(each.relation in ("before", "after"), each.evidence) for each in orders} == {
        (True, "causal")
    }


def test_a_mesh_that_another_source_declared_is_inferred(tmp_path):
    s = Story()
    s.node("n")
    s.link("n/g0", "n/g1", "nvlink", one_way=True)
    s.grant("a", "n/g0", "n/g1")
    with s.opened(tmp_path) as state:
        [finding] = state.findings(kinds=["unreachable_peers"])
        assert (finding.evidence, state.order(*finding.events).relation) == (
            "inferred",
            "concurrent",
        )


def test_a_leak_may_be_many_leases_of_one_job(tmp_path):
    s = Story()
    s.declare("pool", "leaky", "busy", "starting", bytes=50 * GIB)
    for turn in range(40):
        for job, pool in {"leaks": "leaky", "churns": "busy"}.items():
            s.grant(f"{job}{turn}", job=job, memory={pool: GIB}, time=10 * turn)
        if turn >= 8:
            s.release(f"churns{turn - 8}", None, time=10 * turn)
    for turn in range(40):
        s.grant(f"start{turn}", job="starts", memory={"starting": GIB}, time=400)
    with s.opened(tmp_path) as state:
        [leak] = state.findings(kinds=["pool_leak"])

    assert (leak.subject, leak.resource) == ("leaks", "leaky")
    assert "40 leases" in leak.message


def test_replay_about_a_host_has_the_faults_of_its_parts(tmp_path):
    with troubled(by_alias).opened(tmp_path) as state:
        for name in ("n1", "n1.example", "GPU-1-0"):
            steps = list(state.replay(only=fabriclog.EventFilter(types=["fault"], about=name)))
            assert [step.event["code"] for step in steps] == ["79"], name
