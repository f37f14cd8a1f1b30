"""Upserts, put sessions, gathered ranges and the wider forms of removal."""

import numpy as np
import pytest

from mooncake.store import ReplicateConfig, SoftPinAction
from support import KiB, MiB, address

NEW = np.frombuffer(b"a longer value", np.uint8)
UPSERTS = {
    "upsert": lambda s: s.upsert("key", NEW),
    "upsert_parts": lambda s: s.upsert_parts("key", NEW[:3], NEW[3:]),
    "upsert_batch": lambda s: s.upsert_batch(["other", "key"], [b"x", NEW]),
    "upsert_from": lambda s: s.upsert_from("key", address(NEW), NEW.size),
    "batch_upsert_from": lambda s: s.batch_upsert_from(["key"], [address(NEW)], [NEW.size])[0],
}


@pytest.mark.parametrize("upsert", UPSERTS.values(), ids=UPSERTS)
def test_an_upsert_replaces_a_leased_value_and_ends_its_get_sessions(store, upsert):
    target = np.zeros(3, np.uint8)
    assert store.put("key", b"old") == 0 and store.batch_get_session_start(["key"]) == [0]
    assert upsert(store) == 0
    assert store.get("key") == NEW.tobytes()
    assert store.batch_get_into_multi_buffer_ranges(["key"], [[address(target)]], [[3]], [[0]]) == [-707]


def test_an_empty_upsert_keeps_the_value(store):
    assert store.upsert("key", b"old") == store.upsert_parts("key") == store.upsert_from("key", address(NEW), 0) == 0
    assert store.upsert("key", b"") == store.upsert_batch(["key"], []) == -600
    assert store.get("key") == b"old"


def test_an_upsert_keeps_a_soft_pin_unless_it_disables_it(stores):
    store, value = stores(segment=4 * MiB), bytes(256 * KiB)
    assert store.put_batch(["kept", "ended"], [value] * 2, ReplicateConfig(soft_pin_action=SoftPinAction.ENABLE)) == 0
    assert store.upsert("kept", value) == 0
    assert store.upsert("ended", value, ReplicateConfig(soft_pin_action=SoftPinAction.DISABLE)) == 0
    assert [store.put(f"plain {i}", value) for i in range(40)] == [0] * 40
    assert store.batch_is_exist(["kept", "ended"]) == [1, 0]


def test_a_group_shares_its_lease(store):
    assert store.put_batch(["k", "v", "alone"], [b"x"] * 3, ReplicateConfig(group_ids=["page", "page", ""])) == 0
    assert store.is_exist("k") == 1
    assert store.batch_remove(["v", "alone", "none"]) == [-706, 0, -704]
    assert store.batch_remove(["k", "v"], force=True) == [0, 0]


def test_metadata_goes_before_the_data(store):
    p = address(NEW)
    assert store.put_from_with_metadata("key", p, p + 9, 1, 5) == store.put_from_with_metadata("none", p, p, 0, 5) == 0
    assert (store.get_buffer("key"), store.get_buffer("none")) == (b"valuea", None)
    assert store.put_from_with_metadata("null", p, 0, 1, 5) == -600


def test_a_put_session_is_hidden_until_it_ends(pair, logged):
    writer, reader = pair
    p, target = address(NEW), np.zeros(10, np.uint8)
    assert writer.put("taken", b"x") == 0
    assert writer.batch_put_session_start(["key", "key", "taken"], [10, 10, 10]) == [0, -705, -705]
    assert writer.batch_put_from_multi_buffer_ranges(["key"], [[p + 9, p]], [[5, 1]], [[4, 0]]) == [6]
    assert reader.is_exist("key") == 0
    assert reader.get_size("key") == reader.get_into("key", address(target), 10) == reader.remove("key") == -703
    assert reader.batch_get_session_start(["key"]) == [-703]
    assert logged() == []

    assert writer.batch_put_session_start(["key", "empty"], [10, 0]) == [-600, -600]
    assert writer.batch_put_from_multi_buffer_ranges(["key", "no"], [[p]] * 2, [[2]] * 2, [[9], [0]]) == [-600, -600]
    assert writer.batch_put_session_end(["key", "no", "key"]) == [0, -600, 0]
    assert reader.get("key") == b"a\0\0\0value\0"
    assert writer.batch_put_session_end(["key"]) == writer.batch_put_session_revoke(["key"]) == [-600]


def test_a_revoked_session_frees_its_key_and_its_space(stores):
    store, other = stores(segment=MiB), stores(segment=0)
    assert store.batch_put_session_start(["key"], [MiB]) == [0]
    assert other.batch_put_session_start(["key"], [1]) == [-705]
    assert store.batch_put_session_revoke(["key"]) == [0]
    assert other.get_size("key") == -704
    assert other.put("key", bytes(MiB)) == 0


def test_each_fragment_of_a_gather_gets_its_own_result(pair):
    writer, reader = pair
    memory = np.zeros(24, np.uint8)
    first, second, unregistered = (address(memory) + at for at in (0, 8, 16))
    assert reader.register_buffer(first, 8) == reader.register_buffer(second, 8) == 0
    assert writer.put_batch(["digits", "letters"], [b"0123456789", b"abcdefghij"]) == 0
    assert reader.get_into_ranges(
        [first, second + 2, unregistered],
        [["digits", "none", "letters"], ["digits", "letters"], ["digits"]],
        [[[0, 2, 7, 8], [0], [4]], [[0], []], [[0]]],
        [[[8, 9, 0, 0], [0], [1]], [[3], []], [[0]]],
        [[[2, 2, 2, 0], [1], [3]], [[6], []], [[1]]],
    ) == [[[2, -600, -600, 0], [-704], [3]], [[6], []], [[-600]]]
    assert memory.tobytes() == b"89\0\0bcd\0" + b"\0\0" + b"345678" + bytes(8)

    assert reader.unregister_buffer(first) == 0
    assert reader.get_into_ranges([first], [["digits"]], [[[0]]], [[[0]]], [[[1]]]) == [[[-600]]]


def test_a_gather_of_the_wrong_shape(store):
    memory = np.zeros(8, np.uint8)
    p = address(memory)
    assert store.register_buffer(p, 8) == store.put("a", b"value") == 0
    fragments = [[[0, 1], [3]]], [[[0], [0]]], [[[2, 1], [1]]]
    assert store.get_into_ranges([p], [["a", "a"]], *fragments) == [[[-600, -600], [1]]]
    assert store.get_into_ranges([p], [["a", "a"]], *[[[[0, 1]]]] * 3) == [[[-600, -600], [-600]]]
    assert store.get_into_ranges([p], [], [], [], []) == [[[-600]]]
    assert store.get_into_ranges([], [], [], [], []) == []


def test_removal_by_pattern(store, logged):
    assert store.put_batch(["a@1", "a@22", "ba@3", "a@x"], [b"x"] * 4) == 0 and store.is_exist("a@22") == 1
    assert [store.remove_by_regex(r"a@\d"), store.remove_by_regex(r"^a@\d+$", force=True)] == [2, 1]
    assert store.remove_by_regex("(") == -600
    assert len(logged()) == 1
    assert store.batch_is_exist(["a@1", "a@22", "ba@3", "a@x"]) == [0, 0, 0, 1]
