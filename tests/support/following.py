"""`project --follow` as a process, with its metrics."""

import re
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from support.cli import COMMAND


class Service:
    def __init__(self, process):
        self.process = process
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return values[f"fabriclog_{name}"]

    def stop(self, number):
        self.process.send_signal(number)
        errors = self.process.communicate(timeout=60)[1]
        assert (self.process.returncode, "Traceback" in errors) == (0, False), errors
        return errors


@contextmanager
def following(cli, *options):
    command = [*COMMAND, *cli.where, "project", "--follow", "--metrics-address", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process)
        finally:
            process.kill()
