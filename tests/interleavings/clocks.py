"""Machines whose wall clocks are stepped, and the product's own timekeeping on them."""

from jobtrail.events.ids import SECOND_US
from jobtrail.events.transport.clock import PoolClock
from jobtrail.services.controller.clock_skew import ClockSkews
from jobtrail.services.controller.timekeeping import start_clock

_STEPS_S = (3, 90, 700, 4 * 3600, 86_400, 400 * 86_400)


class Host:
    """A machine's two clocks, and the pool's time as the part on it knows it."""

    def __init__(self, clocks, name):
        self._clocks, self.name = clocks, name
        self.error_us = 0
        self.reboot()

    def reboot(self):
        booted_us = self._clocks.real_us
        self.clock = PoolClock(uptime_us=lambda: self._clocks.real_us - booted_us, wall_us=self.wall_us)

    def wall_us(self):
        return self._clocks.real_us + self.error_us


class Clocks:
    def __init__(self, chance, real_us, nodes):
        self._chance, self.real_us = chance, real_us
        self.leader, self.standby, self.client = (Host(self, name) for name in ("a", "b", "client"))
        self.workers = {name: Host(self, name) for name in nodes}
        self.skews = None
        self.error_us = 0
        """How far the pool's time may be ahead of real time. Only a `clock_set`, or a start on trust, raises it."""
        self.lost_us = 0
        """By how much leaders have started behind it, which a part that still knows better may make up."""

    @property
    def hosts(self):
        return [self.leader, self.standby, self.client, *self.workers.values()]

    def step(self):
        """Gives the kind of part whose clock it was."""
        kind, host = self._chance.choice(
            [
                ("leader", self.leader),
                ("standby", self.standby),
                ("client", self.client),
                ("worker", self._chance.choice(list(self.workers.values()))),
            ]
        )
        wrong_us = self._chance.choice((-1, 1)) * self._chance.choice(_STEPS_S) * SECOND_US
        host.error_us = 0 if host.error_us and self._chance.random() < 0.6 else wrong_us
        return kind

    def tell(self, host):
        """An exchange with the leader."""
        self.skews.note(host.name, host.clock.reading())
        host.clock.learn(self.leader.clock.reading(), host.clock.uptime_us())

    def take_over(self, state, last_commit_us):
        clock = self.leader.clock
        informed = [host.clock for host in self.workers.values() if host.clock.offset_us is not None]
        is_on_trust = clock.offset_us is None and not informed
        start_clock(clock, state, last_commit_us, self._chance.choice(informed) if informed else None)
        error_us = clock.now_us() - self.real_us
        if is_on_trust:
            self.error_us, self.lost_us = error_us, 0
        self.lost_us = max(self.lost_us, self.error_us - error_us)
        self.skews = ClockSkews(clock, "leader")
        self.tell(self.standby)

    def follow_steps(self, steps_us):
        self.error_us += steps_us - self.leader.clock.steps_us
        self.leader.clock.follow_steps(steps_us)

    def check(self):
        error_us = self.leader.clock.now_us() - self.real_us
        assert self.error_us - self.lost_us <= error_us <= self.error_us, "the pool's time does not pass as real time"
        return error_us
