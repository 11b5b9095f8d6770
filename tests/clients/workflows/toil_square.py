"""A Toil job whose first try dies, so that Toil must learn of a failure and of a success from the scheduler."""

import json
import os
import sys
from pathlib import Path

from toil.common import Toil
from toil.job import Job


def square(number, mark):
    if not os.access(mark, os.F_OK):
        Path(mark).touch()
        os._exit(3)
    return {"square": number**2, "job": os.environ["JOBTRAIL_JOB_ID"]}


if __name__ == "__main__":
    here = Path.cwd()
    options = Job.Runner.getDefaultArgumentParser().parse_args(
        [
            str(here / "store"),
            f"--batchSystem={sys.argv[1]}",
            f"--workDir={here}",
            "--statePollingWait=1",
            "--retryBackoffSeconds=0",
            "--publishWorkflowMetrics=no",
            "--retryCount=1",
            "--defaultMemory=512Mi",
            "--caching=false",
            "--disableProgress",
            "--logLevel=WARNING",
        ]
    )
    with Toil(options) as toil:
        job = Job.wrapFn(square, 12, str(here / "tried"), cores=2, memory="512Mi", disk="1Mi")
        print(json.dumps(toil.start(job)))
