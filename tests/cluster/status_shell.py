"""`python -m tests.cluster.status_shell`: runs `harness status --json` for each output named on a line of its input.

The tests ask often, and a new Python for every question would take a whole core from the trials.
"""

import json
import sys

from typer.testing import CliRunner

from harness.cli.app import app

for line in sys.stdin:
    result = CliRunner().invoke(app, ["status", line.strip(), "--json"], catch_exceptions=False)
    print(json.dumps(result.stdout), flush=True)
