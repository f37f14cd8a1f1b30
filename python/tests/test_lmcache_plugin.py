"""mooncake.lmcache, called as LMCache's adapter calls it. serving/ runs it under LMCache's server."""

import select

import pytest

from mooncake import StoreError
from mooncake.lmcache import Connector
from support import MiB


@pytest.fixture
def connector(store, master):
    made = Connector(master_server_address=master.address, local_hostname="127.0.0.1")
    yield made
    made.close()


def outcome(connector, call_id):
    assert select.select([connector.event_fd()], [], [], 30)[0]
    [(completed, *rest)] = connector.drain_completions()
    assert completed == call_id and not select.select([connector.event_fd()], [], [], 0)[0]
    return rest


def test_chunks_come_back_whole_or_not_at_all(connector):
    stored = connector.submit_batch_set(["a", "short"], [memoryview(b"1234"), memoryview(b"12")])
    assert outcome(connector, stored) == [True, "", [True, True]]
    assert outcome(connector, connector.submit_batch_exists(["a", "absent"])) == [True, "", [True, False]]
    sinks = [memoryview(bytearray(4)) for _ in range(3)]
    loaded = connector.submit_batch_get(["a", "short", "absent"], sinks)
    assert outcome(connector, loaded) == [True, "", [True, False, False]] and sinks[0] == b"1234"
    assert outcome(connector, connector.submit_batch_delete(["a", "absent"])) == [True, "", [True, False]]


def test_a_call_that_fails_completes(connector):
    too_large = connector.submit_batch_set(["k"], [memoryview(bytes(32 * MiB))])
    assert outcome(connector, too_large) == [False, "the store gave -200", [False]]
    ok, error, results = outcome(connector, connector.submit_batch_exists([7]))
    assert not ok and "TypeError" in error and results == [False]


def test_a_bad_setting_raises():
    with pytest.raises(StoreError, match="cannot join"):
        Connector(global_segment_size="much")
