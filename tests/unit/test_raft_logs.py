"""Which servers an erasure must wait for. The peers are as nats-server 2.10.27 reports them."""

from unittest.mock import AsyncMock, Mock

import pytest
from nats.js.api import PeerInfo

from jobtrail.services.admin.archiving import raft_logs


@pytest.mark.parametrize(
    ("peer", "absent"),
    [
        pytest.param(PeerInfo("b", current=True, active=652_467_463), [], id="heard"),
        pytest.param(PeerInfo("b", current=True, active=4_662_819_954), ["b"], id="killed"),
        pytest.param(PeerInfo("b", current=False, active=0), ["b"], id="killed before this leader's election"),
        pytest.param(PeerInfo("b", current=False, offline=True, active=0), ["b"], id="offline"),
    ],
)
async def test_a_server_is_absent_unless_the_leader_has_just_heard_it(peer, absent):
    client = Mock()
    client.jsm().stream_info = AsyncMock(return_value=Mock(cluster=Mock(replicas=[peer])))
    assert await raft_logs.absent_servers(client, "LOG") == absent
