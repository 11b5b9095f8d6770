"""HTCondor's commands, called in this process, which is far quicker than through their shims."""

import shlex

from jobtrail.events.errors import Error
from jobtrail.events.profile import find_profile
from tests.support.processes import kill_each, with_last_argument_in
from tests.support.shims import run_command
from tests.support.waiting import PATIENCE_S, wait_until

SLEEPER = "executable = /bin/sleep\narguments = 300\n"


class Condor:
    """On leaving, it removes every job and sees the logs' followers go."""

    def __init__(self, pool, capsys, monkeypatch, folder=None):
        self.pool, self.folder, self._capsys, self._monkeypatch = pool, folder or pool.work, capsys, monkeypatch
        self.admin = find_profile(pool.profile_path).user
        monkeypatch.setenv("JOBTRAIL_HOME", str(pool.home))
        monkeypatch.chdir(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.act_as(None)
            self.run("condor_rm -all")
            wait_until(lambda: not self("condor_q -allusers -af ClusterId") and not self.followers(), PATIENCE_S)
        finally:
            kill_each(self.followers())

    def act_as(self, profile):
        """None is the admin."""
        self._monkeypatch.setenv("JOBTRAIL_PROFILE", str(profile or ""))

    def run(self, line):
        """Gives the exit code, stdout and stderr."""
        command, *arguments = shlex.split(line)
        self._capsys.readouterr()
        try:
            return run_command(self.pool, command, arguments), *self._capsys.readouterr()
        except Error as error:
            return 1, self._capsys.readouterr().out, str(error)

    def __call__(self, line):
        code, stdout, stderr = self.run(line)
        assert code == 0, f"`{line}` exited {code}:\n{stdout}{stderr}"
        return stdout

    def submit(self, text, arguments=""):
        """Of a submit file without its `queue`. Gives the cluster."""
        (self.folder / "job.sub").write_text(text + "queue\n" * ("-queue" not in arguments))
        return int(self(f"condor_submit -terse job.sub {arguments}").partition(".")[0])

    def followers(self):
        return with_last_argument_in(self.pool.home / "htcondor")
