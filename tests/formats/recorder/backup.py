"""A backup of a real pool, in which a job with a script and an environment waits."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.pool import LocalPool

SCRIPT = '#!/bin/sh\n#SBATCH --job-name=greets --chdir=/ --export=GREETING=hello\necho "$GREETING from the script"\n'
# So that nothing of the recording machine gets into the file.
DISGUISE = """
import getpass, platform, socket
socket.gethostname = lambda: "login1"
platform.release = lambda: "6.1.0"
getpass.getuser = lambda: "root"
"""


def record(path):
    with tempfile.TemporaryDirectory() as scratch, LocalPool(scratch) as pool:
        Path(scratch, "sitecustomize.py").write_text(DISGUISE)
        pool.env = {"JOBTRAIL_HOME": str(pool.home), "PYTHONPATH": scratch, "PATH": "/usr/bin:/bin"}
        pool.up("--cpus", 1, "--memory", "1G")
        pool.run("submit", "--wait", "--clean-env", "--cwd", "/", "--output", "/dev/null", "--", "true")
        pool.run("node", "drain", "login1")
        (script := pool.work / "greet.sh").write_text(SCRIPT)
        with script.open() as file:
            submit = [sys.executable, "-m", "jobtrail", "submit", "/dev/stdin"]
            subprocess.run(submit, stdin=file, cwd="/", env=pool.env, check=True)
        pool.run("backup", "pool.backup")
        shutil.copyfile(pool.work / "pool.backup", path)
