"""The post-mortem finds what each scenario planted. FABRICLOG_TEST_SEEDS=20 runs more seeds."""

import pytest

import fabriclog
from fabriclog.producers.simulator.rack.scenarios import SCENARIOS
from fabriclog.producers.simulator.simulation import Simulation
from support.cli import Cli
from support.histories import seeds


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("seed", seeds(1))
def test_the_planted_cause_is_ranked_first_and_its_finding_appears(tmp_path, scenario, seed):
    with fabriclog.open(tmp_path, create=True) as recorder:
        simulated = fabriclog.simulate(recorder, scenario, seed=seed, events=6000)
        with recorder.at() as state:
            assert (state.complete, state.events) == (True, simulated.events)
            findings = {(finding.kind, finding.subject) for finding in state.findings()}
            first_cause = state.incident().first_cause
            if planted := simulated.planted:
                assert (planted.finding, planted.subject) in findings
                assert state.why(planted.victim).causes[0].resource == planted.cause
                assert first_cause.resource == planted.cause
            else:
                assert (findings, first_cause) == (set(), None)


def test_the_same_seed_gives_the_same_deliveries_late_and_doubled():
    first, again = (list(Simulation("pdu", seed=3, events=1).deliveries()) for _ in range(2))

    assert first == again
    earlier, later = (
        tables["kv"].select(["source", "seq", "clock"]).to_pylist() for tables in first[:2]
    )
    assert len({tuple(row.values()) for row in earlier}) < len(earlier)
    assert min(row["clock"] for row in later) < max(row["clock"] for row in earlier)


def test_the_default_rack_and_a_log_that_is_in_use(tmp_path):
    cli = Cli(tmp_path)
    simulated = cli.json("simulate", "gpu-death")

    assert 19_000 < simulated["events"] < 21_000
    kinds = dict(cli.rows("SELECT kind, count(*) FROM resources GROUP BY ALL"))
    expected = {"node": 8, "gpu": 32, "switch": 2, "pool": 4, "storage": 1, "controller": 3}
    assert expected.items() <= kinds.items()
    assert cli.value("SELECT count(*) FROM links WHERE medium = 'infiniband'") == 16
    impact = cli.json("impact", cli.value("SELECT fault FROM faults"))
    assert 0.5 * impact["kv_blocks_lost"] < impact["kv_blocks_surviving"] < impact["kv_blocks_lost"]
    refused = cli.run("simulate", "leak")
    assert (refused.exit_code, "holds other events" in refused.stderr) == (2, True)
    assert all(name in cli.ok("simulate", "--help") for name in SCENARIOS)
