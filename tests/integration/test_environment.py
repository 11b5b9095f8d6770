"""A job gets its submitter's environment byte for byte, and a shim obeys none of it."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from jobtrail.compat import COMMANDS
from jobtrail.events.environment import packed, unpacked
from jobtrail.events.errors import Invalid
from tests.support.pool import IS_WARM
from tests.support.waiting import wait_until

ODD = {
    b"BASH_FUNC_module%%": b'() {  echo "loaded $2"\n}',
    b"my.var": b"kept",
    b"a-b": b"",
    b"LATIN": b"caf\xe9",
    b"caf\xe9": "\N{SNOWMAN} \n\n'\"$(x)`y`\\\nEND\n".encode(),
    b"IFS": b"x",
    b"LONG": b"0123456789" * 10_000,
    b"JOBTRAIL_BYTES_41": b"not ours",
    b"TZ": b"XYZ-5",
}
LIBRARIES = "libz.so.1", "libssl.so.3", "libcrypto.so.3", "libstdc++.so.6", "libsqlite3.so.0", "libffi.so.8"
DUMP = ["/usr/bin/env", "-0"]
FROM_THE_NODE = (b"JOBTRAIL_", b"SLURM", b"_CONDOR_", b"PWD", b"TMPDIR", b"HOME", b"USER", b"LOGNAME")


@pytest.fixture(scope="module")
def shims(shared_pool):
    folder = shared_pool.work.parent / "the shims"
    shared_pool.run("shims", folder)
    return folder


@pytest.fixture(scope="module")
def plain(shared_pool, shims):
    """With no locale, so that Python would add one."""
    environment = {b"PATH": bytes(shims) + b":/usr/bin:/bin", b"JOBTRAIL_HOME": bytes(shared_pool.home)}
    environment |= {name: os.environb[name] for name in (b"JOBTRAIL_WARM", b"XDG_RUNTIME_DIR")}
    if IS_WARM:
        shared_pool.warm_up("squeue", env=environment)
    return environment


@pytest.fixture(scope="module")
def hostile(plain, tmp_path_factory):
    """No Python can start in it."""
    folder = tmp_path_factory.mktemp("module")
    for name in (*LIBRARIES, sysconfig.get_config_var("INSTSONAME")):
        (folder / name).write_text("broken")
    for name in ("nats.py", "sitecustomize.py"):
        (folder / name).write_text("import os; os._exit(99)")
    paths = dict.fromkeys((b"LD_LIBRARY_PATH", b"PYTHONPATH", b"PYTHONUSERBASE"), bytes(folder))
    settings = {b"PYTHONHOME": b"/nowhere", b"PYTHONWARNINGS": b"error", b"PYTHONVERBOSE": b"1", b"PYTHONSTARTUP": b""}
    environment = plain | ODD | paths | settings | {b"PYTHONEXECUTABLE": b"/bin/false"}
    assert subprocess.run([sys.executable, "-c", ""], env=environment, capture_output=True).returncode
    return environment


def run(argv, environment, folder, **options):
    done = subprocess.run(argv, env=environment, cwd=folder, capture_output=True, timeout=100, **options)
    assert done.returncode == 0, done.stderr
    return done


def variables(dump):
    return dict(entry.split(b"=", 1) for entry in dump.split(b"\0")[:-1])


def assert_arrived(dump, environment):
    got = variables(dump)
    assert {name: got.get(name) for name in environment} == environment
    assert not {b"LC_CTYPE", b"LD_LIBRARY_PATH", b"SHLVL", b"_"} & (got.keys() - environment.keys())
    return {name for name in got.keys() - environment.keys() if not name.startswith(FROM_THE_NODE)}


def test_jobtrail_submit_passes_on_all_and_adds_nothing(hostile, tmp_path):
    run(["jobtrail", "submit", "--wait", "--output", "out", "--", *DUMP], hostile, tmp_path)
    assert assert_arrived((tmp_path / "out").read_bytes(), hostile) == set()


def test_sbatch_passes_on_all(hostile, tmp_path):
    script = b"#!/bin/cat /proc/self/environ\n"
    assert run(["sbatch", "-W", "-o", "out"], hostile, tmp_path, input=script).stderr == b""
    assert_arrived((tmp_path / "out").read_bytes().removesuffix(script), hostile)


def test_qsub_passes_on_all(hostile, tmp_path):
    script = b'#!/bin/bash\nmodule load gcc\nprintenv my.var LATIN PYTHONHOME\necho "${LC_CTYPE-unset}"\n'
    run(["qsub", "-K", "-V", "-S", "/bin/bash", "-o", tmp_path / "out"], hostile, tmp_path, input=script)
    assert (tmp_path / "out").read_bytes().endswith(b"loaded gcc\nkept\ncaf\xe9\n/nowhere\nunset\n")


def test_condor_submit_passes_on_all_and_its_follower_lives(hostile, tmp_path):
    file = b"executable = /usr/bin/env\narguments = -0\ngetenv = true\noutput = out\nlog = log\nhold = true\nqueue\n"
    cluster = run(["condor_submit", "-terse"], hostile, tmp_path, input=file).stdout.partition(b".")[0]
    run(["jobtrail", "release", cluster], hostile, tmp_path)
    wait_until(lambda: "Job terminated" in (tmp_path / "log").read_text())
    assert_arrived((tmp_path / "out").read_bytes(), hostile)


@pytest.mark.parametrize("more", [None, {}, {b"LD_LIBRARY_PATH": b"", b"PYTHONPATH": b"", b"LC_CTYPE": b"C"}])
def test_srun_passes_on_all_with_unset_and_empty_kept_apart(plain, hostile, more, tmp_path):
    environment = (hostile if more is None else plain | more) | {b"SLURM_JOB_ID": b"1", b"JOBTRAIL_JOB_ID": b"1.0"}
    done = run(["srun", *DUMP], environment, tmp_path)
    assert_arrived(done.stdout, environment)
    assert ((b"PYTHONPATH" in variables(done.stdout)), done.stderr) == (b"PYTHONPATH" in environment, b"")


@pytest.mark.parametrize(
    ("command", "locale"),
    [
        (["jobtrail", "submit", "--wait", "--output", "out", "--"], {}),
        (["jobtrail.compat", "srun", "-o", "out"], {b"LC_CTYPE": b"POSIX"}),
    ],
)
def test_pythons_own_locale_stays_behind_without_a_shim_too(plain, command, locale, tmp_path):
    environment = plain | locale | {b"LATIN": b"caf\xe9"}
    in_a_job = {b"SLURM_JOB_ID": b"1", b"JOBTRAIL_JOB_ID": b"1.0"}
    run([sys.executable, "-P", "-m", *command, *DUMP], environment | in_a_job, tmp_path)
    assert_arrived((tmp_path / "out").read_bytes(), environment)


def test_a_shim_keeps_to_its_callers_time_zone(plain, shared_pool, tmp_path):
    with shared_pool.connect_sync() as client:
        job = client.submit(["true"], begin="2099-01-01T00:00:00Z").id
    told = run(["sacct", "-nP", "-o", "Eligible", "-j", str(job)], plain | {b"TZ": b"XYZ-5"}, tmp_path)
    assert told.stdout == b"2099-01-01T05:00:00\n"


@pytest.mark.parametrize(
    ("line", "code", "complaint"),
    [
        ("sinfo >&-", 0, b""),
        ("jobtrail node list <&- >&-", 0, b""),
        ("squeue --bogus 2>&-", 1, b""),
        ("sinfo >/dev/full", 1, b"sinfo: error: [Errno 28] No space left on device\n"),
    ],
)
def test_a_stream_that_is_closed_or_full_gives_no_traceback(plain, line, code, complaint):
    done = subprocess.run(["sh", "-c", line], env=plain, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", complaint)


def test_shims_replace_the_releases_and_leave_a_real_jobtrail_alone(new_pool, tmp_path):
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\nexec {sys.executable} -P -m jobtrail.compat sbatch "$@"\n')
    (tmp_path / "jobtrail").write_text("the real one")
    assert f"Wrote {len(COMMANDS)} commands" in new_pool.run("shims", tmp_path).stdout
    assert run([tmp_path / "sbatch", "-V"], {"PYTHONHOME": "/nowhere"}, tmp_path).stdout.startswith(b"slurm")
    assert (tmp_path / "jobtrail").read_text() == "the real one"


@pytest.mark.slow
def test_a_python_at_an_awkward_path_keeps_the_search_paths_that_it_needs(tmp_path):
    """It finds jobtrail only through PYTHONPATH, and has a library from LD_LIBRARY_PATH, like one from a module."""
    home = tmp_path / "it's a=b $HOME" / ("long" * 50) / ("long" * 50)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    mapped = Path("/proc/self/maps").read_text().split()
    shutil.copy(next(word for word in mapped if Path(word).name.startswith(("libm.so", "libm-2"))), home / "libm.so.6")
    needed = {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *site.getsitepackages()]),
        "LD_LIBRARY_PATH": str(home),
    }
    run([home / "bin/python", "-m", "jobtrail", "shims", "shims"], needed, tmp_path)

    environment = {"SLURM_JOB_ID": "1", "JOBTRAIL_JOB_ID": "1.0", "PYTHONPATH": "/theirs"}
    script = 'echo "$PYTHONPATH ${LD_LIBRARY_PATH-unset}"; cat /proc/$PPID/maps'
    told = run([tmp_path / "shims/srun", "/bin/sh", "-c", script], environment, tmp_path).stdout.decode()
    assert told.startswith("/theirs unset\n")
    assert f"{home}/libm.so.6" in told


@pytest.mark.slow
def test_the_jobtrail_among_the_shims_starts_a_pool(hostile, new_pool):
    environment = hostile | {b"JOBTRAIL_HOME": bytes(new_pool.home)}
    run(["jobtrail", "up", "--detach"], environment, new_pool.work)
    run(["jobtrail", "submit", "--wait", "--", "true"], environment, new_pool.work)


def test_packing_leaves_plain_variables_as_older_workers_read_them():
    given = {"A": "\N{SNOWMAN}", "B": "\udcff", "\udcfe": "", "JOBTRAIL_BYTES_42": "mine"}
    sent = packed(given)
    assert (sent["A"], sent["JOBTRAIL_BYTES_42"], unpacked(sent)) == ("\N{SNOWMAN}", "/w==", given)
    for bad in ({"A=\udcff": ""}, {"A": "\udcff\0"}):
        with pytest.raises(Invalid, match="= in its name, or a NUL"):
            packed(bad)
