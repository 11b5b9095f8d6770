"""A cluster whose servers can be replaced by today's `jobtrail serve bus`."""

from tests.support.cluster import Cluster
from tests.support.pool import JOBTRAIL


def stop(process):
    process.terminate()
    process.wait(60)


class GuardedCluster(Cluster):
    def upgrade_server(self, number):
        stop(self.servers[number])
        folder = self.home / "servers" / str(number)
        self.servers[number] = self.spawn(f"bus{number}", [*JOBTRAIL, "serve", "bus"], folder)

    def close(self):
        # A guard that is killed leaves its server running. Workers go first, as they need the bus to stop cleanly.
        for process in [*(each for each in self._started if "worker" in each.args), *self.servers.values()]:
            stop(process)
        super().close()
