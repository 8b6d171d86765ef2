"""Last night's series, asked of a real Prometheus server as the manual says."""

import socket
import subprocess
import time

from support.how_to import gather
from support.kafka import wait_until
from support.programs import require_programs

GPU = 'Hostname="dcgm-exporter-q8w2z",node="n1",gpu="0",UUID="GPU-3d740000-0000-4000-8000-000000000001"'


def test_an_xid_of_last_night_is_a_fault_on_its_machine(tmp_path):
    require_programs("prometheus", "promtool", "curl", install="prometheus and curl")
    start = int(time.time()) - 6 * 3600
    samples = [
        f"DCGM_FI_DEV_XID_ERRORS{{{GPU}}} {79 * (10 <= minute < 20)} {start + 60 * minute}\n"
        for minute in range(30)
    ]
    (tmp_path / "samples").write_text("".join(samples) + "# EOF\n")
    (tmp_path / "prometheus.yml").write_text("{}")
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(backfill, cwd=tmp_path, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(
        ["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as server:
        try:
            ready = ["curl", "--fail", "--silent", "--noproxy", "*", f"http://{address}/-/ready"]
            wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
            environment = {"PROMETHEUS": f"http://{address}", "no_proxy": "*"}
            home, _ = gather("From Prometheus", tmp_path / "gathered", environment)
        finally:
            server.kill()

    assert home.rows("SELECT code, severity, epoch(to_time - from_time) FROM fault_history") == [
        ("79", "fatal", 600)
    ]
    assert home.rows("SELECT parent FROM resources WHERE kind = 'gpu'") == [("n1",)]
