"""What `scontrol` and `scancel` do that cannot be compared with the real Slurm's answers."""

import io
import sys

import pytest

from tests.support.pool import IS_WARM
from tests.support.slurm import Slurm


@pytest.fixture
def slurm(shared_pool, capsys, monkeypatch):
    slurm = Slurm(shared_pool, capsys, monkeypatch)
    yield slurm
    slurm("scancel --me")


def typing(monkeypatch, text):
    if IS_WARM:
        pytest.skip("a warm call has no input here")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))


def test_top_puts_jobs_first_and_a_priority_of_0_holds_one(slurm):
    jobs = first, second, third = [slurm.submit("-b tomorrow --nice=5") for _ in range(3)]
    slurm(f"scontrol top {third},{second}")
    slurm(f"scontrol update JobId={first} Priority=0 TimeMin=5")
    with slurm.pool.connect_sync() as client:
        rows = [client.show(job)[0] for job in jobs]
    assert [(row.state, row.priority) for row in rows] == [("held", -5), ("pending", -4), ("pending", -3)]


def test_scancel_chooses_by_label_and_by_asking(slurm, monkeypatch):
    kept, _, _ = (slurm.submit(f"-H --wckey={key}") for key in "aab")
    slurm("scancel --wckey=b")
    typing(monkeypatch, b"n\nwhat\ny\n")
    assert slurm("scancel -i --me").count("[y/n]") == 3
    assert slurm("squeue -h -o %i") == kept


def test_scontrol_goes_on_after_a_bad_line_of_its_input(slurm, monkeypatch):
    job = slurm.submit("-H -a 1-3")
    typing(monkeypatch, f"suspend {job}\nupdate job={job}_2 Features=big\nquit\nrelease {job}\n".encode())
    done = slurm.run("scontrol")
    assert (done.code, "not supported: 'suspend'" in done.err) == (1, True)
    assert sorted(slurm(f"squeue -hr -j {job} -o '%K %f'").splitlines()) == ["1 (null)", "2 big", "3 (null)"]


def test_a_reservations_lists_grow_and_shrink(slurm):
    said = slurm("scontrol create reservation starttime=now+1day duration=1-0 user=ana,ben CoreCnt=2")
    name = said.removeprefix("Reservation created: ")
    slurm(f"scontrol update ReservationName={name} Users+=cy,-ana")
    with slurm.pool.connect_sync() as client:
        [row] = client.reservations()
    assert (row.users, row.tasks, (row.end - row.start).days) == (["ben", "cy"], 2, 1)
    assert "a rule of the policy" in slurm.run(f"scontrol update ReservationName={name} Flags=DAILY").err
