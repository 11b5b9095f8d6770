"""The filter of devices. The stand-ins have no driver, so an open that the filter allows finds no such device."""

from jobtrail.services.worker.shepherd import device_filter
from tests.kernel import cards
from tests.kernel.guest import cgroup_of, shell

ALLOWED, DENIED = "No such device or address", "Operation not permitted"


def opening(*paths):
    """A script that prints a line for each path, with what keeps it from being opened."""
    return f"""perl -le 'open(DEVICE, "+<", $_) or print $! for @ARGV' {" ".join(paths)}"""


def test_a_job_can_open_its_own_gpu_and_no_other(submit):
    paths = [path for files in cards.FILES.values() for path in files]
    script = f"{opening(*paths)} >opened; echo $ROCR_VISIBLE_DEVICES >given; sleep infinity"
    jobs = [submit(script, gpus=1), submit(script, gpus=1)]
    assert {job.said("given") for job in jobs} == cards.FILES.keys()
    for job in jobs:
        own = cards.FILES[job.said("given")]
        assert job.said("opened").splitlines() == [ALLOWED if path in own else DENIED for path in paths]


def test_a_job_with_no_gpu_can_open_none(submit):
    paths = [path for files in cards.FILES.values() for path in files]
    assert submit(opening("/dev/null", *paths)).output().splitlines() == [DENIED] * len(paths)


def test_the_filter_denies_just_the_devices_that_it_is_given(submit):
    expected = {"c 240 0": ALLOWED, "c 240 1": DENIED, "c 241 1": ALLOWED, "c 241 300": DENIED, "b 240 1": ALLOWED}
    paths = [f"/dev/stand-in-{number}" for number in range(len(expected))]
    for path, device in zip(paths, expected, strict=True):
        shell(f"mknod --mode 666 {path} {device}")
    job = submit(f"{opening(*paths)}; mkfifo go; echo $$ >pid; read <go; {opening(*paths)}")
    pid = int(job.said("pid"))

    device_filter.attach(str(cgroup_of(pid)), [(240, 1), (241, 300)])
    shell("systemctl daemon-reload")  # at which systemd puts its own filters in place again
    (job.folder / "go").write_text("\n")
    assert job.output().splitlines() == [ALLOWED] * len(paths) + list(expected.values())
