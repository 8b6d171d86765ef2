"""Overcommit is found only where the record proves it."""

import random

import pytest

import fabriclog
from fabriclog.producers.importers.allocations import spread
from support.events import event
from support.histories import seeds
from support.importing import Home
from support.model import Model
from support.model_checks import append_in_increments, assert_agrees

FOUND = "SELECT subject FROM findings WHERE kind = 'overcommit' ORDER BY 1"
NODES = "sn,cpu_milli,memory_mib,gpu\n" + "".join(f"n{n},8000,1024,4\n" for n in (1, 2, 3))


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def sacct(*jobs):
    """Each job is its hosts and its GPUs. They start a minute apart, and all still run."""
    return "JobID|State|Start|End|NodeList|AllocTRES\n" + "".join(
        f"{n}|RUNNING|2026-03-09T01:0{n}:00|Unknown|{hosts}|gres/gpu={gpus}\n"
        for n, (hosts, gpus) in enumerate(jobs)
    )


def scrape(gpus):
    return "".join(
        f'DCGM_FI_DEV_GPU_TEMP{{gpu="{slot}",UUID="GPU-{n:08}-0000-4000-8000-{0:012}",'
        f'Hostname="n1"}} 30\n'
        for slot, n in enumerate(gpus)
    )


@pytest.mark.parametrize(
    ("jobs", "found"),
    [
        ([("n2", 3), ("n[1-2]", 5)], []),
        ([("n[1-2]", 4), ("n1", 3), ("n2", 1)], []),
        ([("n2", 3), ("n[1-2]", 6)], ["n2"]),
        ([("n[1-2]", 5), ("n[1-2]", 4)], ["n1"]),
        ([("n2", 3), ("n[1-2]", 5), ("n2", 2)], ["n2"]),
        ([("n1", 3), ("n1", 2)], ["n1"]),
        ([("n2", 3), ("n2,unknown", 20)], []),
    ],
    ids=str,
)
def test_a_job_on_several_hosts_overcommits_only_if_no_spread_fits(home, jobs, found):
    home.load(home.file(NODES), home.file(sacct(*jobs)))

    assert [subject for (subject,) in home.rows(FOUND)] == found


@pytest.mark.parametrize(("held", "found"), [(4, []), (5, ["5000 gpu_milli claimed of 4000"])])
def test_a_busy_host_is_judged_by_all_the_gpus_of_its_first_scrape(home, held, found):
    home.load(home.file(sacct(("n1", held))))
    home.load(home.file(scrape(range(4))), "--observed-at", "2026-03-09T02:00:00Z")

    messages = [message for (message,) in home.rows("SELECT message FROM findings")]
    assert len(messages) == len(found)
    assert all(words in message for words, message in zip(found, messages, strict=True))


def test_a_scrape_that_swaps_a_gpu_of_a_busy_host_is_no_overcommit(home):
    home.load(home.file(scrape([0, 1])), "--observed-at", "2026-03-09T00:00:00Z")
    home.load(home.file(sacct(("n1", 2))))
    home.load(home.file(scrape([0, 7])), "--observed-at", "2026-03-09T02:00:00Z")

    assert home.rows(FOUND) == []


def busy_cluster(rng, *, is_honest):
    """Jobs come and go on hosts of four GPUs, some of which are declared late and one by one.

    An honest scheduler grants only GPUs that are free. sacct hides which they were.
    """
    free, running, bodies = dict.fromkeys("abcd", 4), {}, []
    for number in range(40):
        if running and rng.random() < 0.45:
            name = rng.choice(sorted(running))
            for host, gpus in running.pop(name).items():
                free[host] += gpus
            bodies.append([("allocation.released", {"allocation": name})])
            continue
        usable = [host for host in free if free[host] > 0 or not is_honest]
        if hosts := rng.sample(usable, min(len(usable), rng.randint(1, 3))):
            taken = {host: rng.randint(1, free[host] if is_honest else 2) for host in hosts}
            for host, gpus in taken.items():
                free[host] -= gpus
            running[name := f"j{number}"] = taken
            claims = spread({"gpu_milli": 1000 * sum(taken.values())}, sorted(hosts))
            grant = {"allocation": name, "claims": claims, "fact": f"sacct/{name}/granted"}
            bodies.append([("allocation.granted", grant)])
    for host in "ab":
        bodies.insert(0, [("resource.declared", _resource(host, "node", gpu_milli=4000))])
    for host in "cd":
        gpus = [_resource(f"{host}{n}", "gpu", parent=host, gpu_milli=1000) for n in range(4)]
        scraped = [("resource.declared", one) for one in (_resource(host, "node"), *gpus)]
        bodies.insert(rng.randrange(len(bodies)), scraped)
    flat = [body for group in bodies for body in group]
    return [event(f"s#{n}@{n}", kind, **fields) for n, (kind, fields) in enumerate(flat, 1)]


def _resource(name, kind, **fields):
    return {"resource": name, "kind": kind, **fields}


@pytest.mark.parametrize("is_honest", [True, False])
@pytest.mark.parametrize("seed", seeds(2))
def test_random_schedules_agree_with_the_model(tmp_path, seed, is_honest):
    events = busy_cluster(random.Random(seed), is_honest=is_honest)
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        append_in_increments(recorder, [events[:25], events[25:]])
        for position in ("head", "clock:30"):
            assert_agrees(recorder, Model(events), position)
        with recorder.at("head") as state:
            assert not (is_honest and state.sql(FOUND).to_pylist())
