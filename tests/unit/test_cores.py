"""Which cores a job is bound to."""

import random
import secrets

import pytest

from jobtrail.services.worker.cores import Cores, as_text, closest, topology
from tests.support.seeds import seeds

# Two sockets of two caches of two cores of two threads, numbered as Linux does: first threads first.
PLACES = {core: (str(core % 8 // 4), str(core % 8 // 2), str(core % 8)) for core in range(16)}


@pytest.fixture
def machine():
    """Gives a worker's cores. Those of one test share a machine."""
    made, prefix = [], secrets.token_hex(8)
    yield lambda places=PLACES: made.append(Cores(places, prefix)) or made[-1]
    for cores in made:
        cores.close()


def spread(cores):
    """Over how many sockets, caches and physical cores."""
    return tuple(len({PLACES[core][level] for core in cores}) for level in range(3))


@pytest.mark.parametrize(("count", "over"), [(2, (1, 1, 1)), (4, (1, 1, 2)), (6, (1, 2, 3)), (10, (2, 3, 5))])
def test_a_job_gets_cores_that_lie_together(count, over):
    assert spread(closest(PLACES, count)) == over


def test_small_jobs_leave_a_socket_for_a_wide_one_and_share_a_physical_core_last(machine):
    cores = machine()
    small = [cores.take(1), cores.take(1), cores.take(2)]
    assert spread(small[0] + small[1]) == (1, 1, 2)
    assert spread(cores.take(8)) == (1, 2, 4)


@pytest.mark.parametrize("seed", seeds(20, quick=5))
def test_no_core_serves_two_jobs_even_of_two_workers(seed, machine):
    chance, workers, held = random.Random(seed), [machine(), machine()], []
    for _ in range(200):
        count, taken = chance.randint(1, 7), [core for _, cores in held for core in cores]
        if count + len(taken) <= len(PLACES):
            cores = (worker := chance.choice(workers)).take(count)
            assert len(set(cores) - set(taken)) == count
            held.append((worker, cores))
        else:
            worker, cores = held.pop(chance.randrange(len(held)))
            worker.release(cores)


def test_workers_that_offer_the_same_cores_still_keep_their_own_jobs_apart(machine):
    machine().take(15)
    crowded = machine()
    assert sorted(core for _ in range(4) for core in crowded.take(4)) == list(PLACES)


def test_the_cores_of_an_adopted_job_are_not_handed_out(machine):
    cores = machine()
    cores.hold(range(1, 16))
    assert cores.take(1) == (0,)


def test_the_topology_is_the_kernels_as_far_as_it_tells(tmp_path):
    for core in (0, 1):
        (folder := tmp_path / f"cpu{core}/topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{core}\n")
    assert topology({1, 0}, tmp_path) == {0: ("0\n", "", ""), 1: ("1\n", "", "")}


def test_cores_are_written_as_a_cpuset_reads_them():
    assert [as_text(cores) for cores in ((), (3,), (0, 1, 2, 8, 9, 10, 11))] == ["", "3", "0-2,8-11"]
