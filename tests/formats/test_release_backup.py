"""A backup that the release made is restored whole."""

from pathlib import Path

BACKUP = Path(__file__).parent / "release" / "pool.backup"


def test_its_waiting_job_runs_with_its_script_and_its_environment(new_pool):
    pool, output = new_pool, new_pool.work / "greeting"
    [restored] = pool.rows("restore", BACKUP)
    assert restored["blobs"] == 2
    pool.up("--no-worker")
    with pool.connect_sync() as client:
        jobs = [(job.id, job.name, job.state) for job in client.show(all=True)]
        assert jobs == [("1.0", "true", "completed"), ("2.0", "greets", "pending")]
        client.edit(2, output=str(output))
        pool.start_worker("n1", "--any-user")
        assert client.wait(2, timeout=60).ok
    assert output.read_text() == "hello from the script\n"
    pool.run("verify")
