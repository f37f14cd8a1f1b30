"""Bad input gives the documented code and one log line, and leaves the store usable."""

import copy

import numpy as np
import pytest

from mooncake.store import MooncakeDistributedStore, ReplicateConfig, SoftPinAction
from support import address, complaints

BUFFER = np.zeros(8192, np.uint8)
P = address(BUFFER)


def put_with(**fields):
    return lambda s: s.put("new", b"x", ReplicateConfig(**fields))


# The call, its result, and a part of its log line. The first half of BUFFER is registered.
REFUSED = {
    "register null": (lambda s: s.register_buffer(0, 8), -600, "null"),
    "register nothing": (lambda s: s.register_buffer(P + 4096, 0), -600, "register"),
    "register again": (lambda s: s.register_buffer(P, 4096), -600, "overlap"),
    "register an overlap": (lambda s: s.register_buffer(P + 4095, 2), -600, "overlap"),
    "unregister inside": (lambda s: s.unregister_buffer(P + 1), -600, "register"),
    "put an empty key": (lambda s: s.put("", b"x"), -600, "key"),
    "put an empty value": (lambda s: s.put("new", b""), -600, "empty"),
    "put from null": (lambda s: s.put_from("new", 0, 8), -600, "null"),
    "put from near null": (lambda s: s.put_from("new", 8, 8), -600, "null"),
    "put a negative size": (lambda s: s.put_from("new", P, -1), -600, "negative"),
    "put many from null": (lambda s: s.batch_put_from(["a", "b"], [0, 0], [8, 8]), [-600] * 2, "failed_keys=2"),
    "put unequal lists": (lambda s: s.batch_put_from(["a", "b"], [P], [8]), [-600] * 2, "one length"),
    "put unequal values": (lambda s: s.put_batch(["a"], [b"x", b"y"]), -600, "one length"),
    "put values without keys": (lambda s: s.put_batch([], [b"x"]), -600, "one length"),
    "put unequal slices": (lambda s: s.batch_put_from_multi_buffers(["a"], [[P, P]], [[8]]), [-600], "differ"),
    "put no slices": (lambda s: s.batch_put_from_multi_buffers(["a"], [[]], [[]]), [-600], "empty"),
    "put too much": (lambda s: s.put("new", bytes(17 << 20)), -600, "local_buffer_size"),
    "no replicas": (put_with(replica_num=0), -600, "1 or more"),
    "two groups for a key": (put_with(group_ids=["a", "b"]), -600, "one per key"),
    "no group for a key": (put_with(group_ids=[]), -600, "one per key"),
    "a term without a pin": (put_with(soft_pin_ttl_ms=5), -600, "enable the pin"),
    "too long a pin": (put_with(soft_pin_action=SoftPinAction.ENABLE, soft_pin_ttl_ms=10**10), -600, "pin"),
    "a negative pin": (put_with(soft_pin_action=SoftPinAction.ENABLE, soft_pin_ttl_ms=-1), -600, "negative"),
    "same node": (put_with(prefer_alloc_in_same_node=True), -600, "preferred_segment"),
    "DFS replicas": (put_with(dfs_replica_num=1), -600, "not offered"),
    "get into null": (lambda s: s.get_into("key", 0, 8), -600, "null"),
    "get into too little": (lambda s: s.get_into("key", P, 4), -600, "buffer"),
    "get past the top": (lambda s: s.batch_get_into(["key"], [2**64 - 1], [8]), [-600], "no buffer"),
    "get unequal lists": (lambda s: s.batch_get_into(["a", "b"], [P, P], [8]), [-600] * 2, "one length"),
    "get unequal slices": (lambda s: s.batch_get_into_multi_buffers(["a", "b"], [[P]], [[8]]), [-600] * 2, "differ"),
    "get unequal offsets": (lambda s: s.batch_get_into_multi_buffer_ranges(["a"], [[P]], [[1]], []), [-600], "differ"),
    "get without a session": (
        lambda s: s.batch_get_into_multi_buffer_ranges(["key"], [[P]], [[1]], [[0]]),
        [-600],
        "start one",
    ),
    "set up twice": (lambda s: s.setup({"local_hostname": "127.0.0.1", "metadata_server": ""}), -600, "close it"),
}


@pytest.mark.parametrize(("call", "result", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(store, logged, call, result, cause):
    assert store.register_buffer(P, 4096) == store.put("key", b"value") == 0
    assert call(store) == result
    [line] = logged()
    assert "code=-600" in line and cause in line
    assert (store.get("key"), store.is_exist("new")) == (b"value", 0)


def test_a_pool_without_segments_has_no_space(stores, logged):
    assert stores(segment=0).put("key", b"x") == -200
    [line] = logged()
    assert "segment" in line


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.put(1, b"x"),
        lambda s: s.put("key", "text"),
        lambda s: s.put("key", b"x", {}),
        lambda s: s.put("key", b"x", ReplicateConfig(replica_num="1")),
        lambda s: s.get(None),
        lambda s: s.get_into("key", b"bytes", 5),
        lambda s: s.put_from("key", P, 1.0),
        lambda s: s.register_buffer(None, 1),
        lambda s: s.put_from("key", P, 2**64 + 5),
        lambda s: s.upsert_from("key", P, 5 - 2**64),
        lambda s: s.get_into("key", 2**64 + P, 5),
        lambda s: s.register_buffer(P, 2**64 + 5),
        lambda s: s.unregister_buffer(2**64 + P),
        lambda s: s.batch_put_from(["key"], [P], [2**64 + 5]),
        lambda s: s.query_task((2**64 + 1, 2)),
        lambda s: s.batch_is_exist("key"),
        lambda s: s.batch_is_exist(["key", 1]),
        lambda s: s.batch_get_into(["key"], [P], [-1]),
        lambda s: s.batch_get_into_multi_buffers(["key"], [P], [1]),
        lambda s: s.setup("127.0.0.1"),
        lambda s: s.setup(5),
        copy.copy,
    ],
)
def test_wrong_types_raise(store, call):
    with pytest.raises(TypeError):
        call(store)


@pytest.mark.parametrize("store", ["MooncakeDistributedStore()", "connect(MASTER); store.close()"])
def test_calls_before_setup_and_after_close(run_python, store):
    done = run_python(f"""
        import ctypes
        buffer = ctypes.create_string_buffer(8)
        p = ctypes.addressof(buffer)
        store = {store}
        assert (store.health_check(), store.close()) == (1, 0)
        print("begin", file=sys.stderr)
        for method, arguments, result in [
            (store.put, ("k", b"x"), -600),
            (store.put_parts, ("k", b"x"), -600),
            (store.put_from, ("k", p, 8), -600),
            (store.put_batch, (["k"], [b"x"]), -600),
            (store.batch_put_from, (["k"], [p], [8]), [-600]),
            (store.batch_put_from_multi_buffers, (["k"], [[p]], [[8]]), [-600]),
            (store.get, ("k",), b""),
            (store.get_batch, (["k"],), [b""]),
            (store.batch_get_buffer, (["k"],), [None]),
            (store.get_into, ("k", p, 8), -600),
            (store.batch_get_into, (["k"], [p], [8]), [-600]),
            (store.batch_get_into_multi_buffers, (["k"], [[p]], [[8]]), [-600]),
            (store.batch_get_session_start, (["k"],), [-600]),
            (store.batch_get_into_multi_buffer_ranges, (["k"], [[p]], [[8]], [[0]]), [-600]),
            (store.batch_get_session_end, (["k"],), -600),
            (store.is_exist, ("k",), -600),
            (store.batch_is_exist, (["k", "l"],), [-600, -600]),
            (store.get_size, ("k",), -600),
            (store.batch_get_replica_desc, (["k"],), {{}}),
            (store.upsert, ("k", b"x"), -600),
            (store.batch_put_session_start, (["k"], [8]), [-600]),
            (store.batch_put_from_multi_buffer_ranges, (["k"], [[p]], [[8]], [[0]]), [-600]),
            (store.batch_put_session_end, (["k"],), [-600]),
            (store.get_into_ranges, ([p], [["k"]], [[[0]]], [[[0]]], [[[8]]]), [[[-600]]]),
            (store.get_tensor, ("k",), None),
            (store.put_tensor_from, ("k", p, 8), -600),
            (store.create_copy_task, ("k", ["s"]), ((0, 0), -600)),
            (store.query_task, ((1, 2),), (None, -600)),
            (store.batch_replica_clear, (["k"],), []),
            (store.unmount_segment, (["1"],), -1),
            (store.remove_by_regex, ("k",), -600),
            (store.remove, ("k",), -600),
            (store.remove_all, (), -600),
            (store.register_buffer, (p, 8), -600),
            (store.unregister_buffer, (p,), -600),
            (store.get_hostname, (), ""),
        ]:
            assert method(*arguments) == result, method
            print("called", file=sys.stderr)
    """)
    *logs, rest = done.stderr.partition("begin\n")[2].split("called\n")
    assert logs and rest == ""
    for log in logs:
        [line] = complaints(log)
        assert "call setup first" in line


def test_a_check_without_a_master_gives_a_code_that_is_no_hit(own_master, monkeypatch):
    monkeypatch.delenv("MC_RPC_TIMEOUT_MS", raising=False)
    store = MooncakeDistributedStore()
    assert store.setup("127.0.0.1", "P2PHANDSHAKE", 1 << 20, 1 << 20, "tcp", "", own_master.start().address) == 0
    assert (store.put("k", b"x"), bool(store.is_exist("k"))) == (0, True)
    own_master.kill()
    found = store.is_exist("k")
    assert (found, bool(found), store.batch_is_exist(["k"])) == (-900, False, [-900])
    probed = store.probe_key("k")
    assert (probed, bool(probed)) == (-900, False)
    store.close()


def test_calls_fail_while_the_master_is_away(own_master, start_python):
    child = start_python(
        """
        os.environ["MC_RPC_TIMEOUT_MS"] = "1000"
        os.environ["MC_STORE_CLIENT_SETUP_RETRIES"] = "100"
        store = connect(MASTER)
        print("ready", flush=True)
        input()
        print(store.is_exist("k"), store.put("k", b"x"), store.get("k"), store.health_check(), store.close())
        """,
        own_master.start().address,
    )
    assert child.stdout.readline() == "ready\n"
    own_master.kill()
    out, err = child.communicate("\n")
    assert out == "-900 -900 b'' 2 0\n"
    failures = [line for line in complaints(err) if "code=-900" in line]
    assert len(failures) == 4 and all(own_master.address in line for line in failures)
