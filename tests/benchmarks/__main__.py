"""usage: python -m tests.benchmarks [WORKLOAD…]. Prints one JSON line a figure. Run it on an idle machine."""

import json
import os
import sys
from importlib.metadata import version

from tests.benchmarks import (
    command_stalls,
    core_workloads,
    history_workloads,
    interactive_workloads,
    pool_workloads,
    query_stalls,
    queue_workloads,
    scale_workloads,
)

WORKLOADS = (
    pool_workloads.WORKLOADS
    | scale_workloads.WORKLOADS
    | core_workloads.WORKLOADS
    | history_workloads.WORKLOADS
    | interactive_workloads.WORKLOADS
    | command_stalls.WORKLOADS
    | query_stalls.WORKLOADS
    | queue_workloads.WORKLOADS
)

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
if unknown := set(sys.argv[1:]) - WORKLOADS.keys():
    sys.exit(f"no workload {min(unknown)}; there are {', '.join(WORKLOADS)}")
for name in sys.argv[1:] or WORKLOADS:
    for figure in WORKLOADS[name]():
        print(json.dumps({"peer": "jobtrail", "version": version("jobtrail"), "workload": name, **figure}), flush=True)
