"""What a login shell adds to a job's environment."""

import pytest

from jobtrail.services.worker.shepherd.messages import Login
from jobtrail.services.worker.shepherd.preludes import login_environment

PROFILE = """
echo Welcome
export SEEN=$OWN BOTH=login PATH=/from/profile:/usr/bin:/bin CUDA_VISIBLE_DEVICES=0,1 TMPDIR=/elsewhere
module() { :; }; export -f module
(sleep 5 &)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / ".bash_profile").write_text(PROFILE)
    account = {"HOME": str(tmp_path), "USER": "ana", "LOGNAME": "ana", "PATH": "/shims:/usr/bin:/bin"}
    return account | {"OWN": "own", "BOTH": "own", "my.var": "odd", "CUDA_VISIBLE_DEVICES": "", "TMPDIR": "/private"}


@pytest.mark.parametrize(("has_last_word", "seen", "both"), [(True, "own", "login"), (False, "", "own")])
def test_the_profile_has_its_say_but_not_on_what_the_node_gave(own, has_last_word, seen, both):
    found = login_environment(Login("/bin/bash", has_last_word, ["CUDA_VISIBLE_DEVICES"]), own)
    assert (found["SEEN"], found["BOTH"], found["my.var"], found["SHELL"]) == (seen, both, "odd", "/bin/bash")
    assert (found["CUDA_VISIBLE_DEVICES"], found["TMPDIR"]) == ("", "/private")
    assert found["PATH"] == "/from/profile:/shims:/usr/bin:/bin"
    assert "BASH_FUNC_module%%" in found


@pytest.mark.parametrize("shell", ["/bin/false", "/no/such/shell"])
def test_a_shell_that_gives_nothing_is_told_apart(own, shell):
    assert login_environment(Login(shell, True, []), own) is None
