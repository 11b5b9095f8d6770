"""Looks up users' Unix groups on the leader's machine, if the policy names any, and puts what changes in the log."""

import time
from contextlib import suppress
from functools import partial

import anyio

from jobtrail.events.errors import Refused
from jobtrail.events.ids import Position
from jobtrail.events.policy import UNIX_GROUP
from jobtrail.services.controller.errands import InARound
from jobtrail.services.core.state_machine import Core
from jobtrail.services.runtime.unix_accounts import groups_of

_FRESH_S = 10
_PERIOD_S = 60
_PATIENCE_S = 5


class UnixGroups:
    def __init__(self, core: Core, in_a_round: InARound) -> None:
        self._core, self._in_a_round = core, in_a_round
        self._looked_s: dict[tuple[str, str], float] = {}
        """By user and account."""
        self._policy_at: Position | None = None
        self._are_named = False

    def are_stale(self, user: str) -> bool:
        """Whether `refresh` should come before a decision that may depend on them."""
        state = self._core.state
        if self._policy_at != state.policy_at:
            names = (name for members in state.policy.member_lists for name in members)
            self._policy_at, self._are_named = state.policy_at, any(name.startswith(UNIX_GROUP) for name in names)
        if not (self._are_named and user in state.users):
            return False
        return time.monotonic() - self._looked_s.get((user, state.users[user].unix_user), -_FRESH_S) >= _FRESH_S

    async def refresh(self, user: str) -> None:
        """Looks up one user's groups.

        Raises Refused if the machine's name service hangs, and nothing is known of the user from before.
        """
        state = self._core.state
        account, groups = state.users[user].unix_user, state.unix_groups.get(user)
        with anyio.move_on_after(_PATIENCE_S):
            groups = await anyio.to_thread.run_sync(groups_of, account, abandon_on_cancel=True)
        if groups is None:
            raise Refused("unavailable", f"the controller's lookup of the Unix groups of {account} hangs")
        if groups != state.unix_groups.get(user, ()):
            await self._in_a_round(partial(self._core.note_unix_groups, user=user, groups=groups))
        self._looked_s[user, account] = time.monotonic()

    async def follow(self) -> None:
        """Keeps the groups of users with jobs fresh, as a job may start long after their last command."""
        while True:
            for user, load in list(self._core.state.usage.loads.items()):
                if load.queued and self.are_stale(user):
                    with suppress(Refused):
                        await self.refresh(user)
            await anyio.sleep(_PERIOD_S)
