"""Where ours differs from Mooncake on purpose: differences.py CASE FOLDER writes what this side does.

Each case says what both sides give, and test_differences.py holds them to it. docs/migrating.md has the same list.
"""

import sys
import time
from pathlib import Path

from stage import EitherMaster, Memory

from mooncake.store import MooncakeDistributedStore, ReplicateConfig, SoftPinAction
from support import MiB, connect, wait_until

CASES = {}


def differs(*, mooncake, ours, flags=()):
    def note(case):
        case.expected, case.flags = (mooncake, ours), flags
        CASES[case.__name__] = case
        return case

    return note


def registered(store):
    memory = Memory("memory")
    assert store.register_buffer(memory.at(0), memory.size) == 0
    return memory


# Promises that go further.


@differs(mooncake=[-707], ours=[5], flags=["--default_kv_lease_ttl=200"])
def a_read_may_outlast_its_lease(store, master):
    memory = registered(store)
    store.put("key", b"value")
    store.batch_get_session_start(["key"])
    time.sleep(0.5)
    return store.batch_get_into_multi_buffer_ranges(["key"], [[memory.at(0)]], [[5]], [[0]])


@differs(mooncake={0, -200}, ours={0})
def a_put_into_a_full_pool_evicts(store, master):
    return {store.put(f"key{index}", bytes(7 * MiB)) for index in range(20)}


@differs(mooncake=b"", ours=b"value")
def keys_outlive_a_restart_of_the_master(store, master):
    store.put("key", b"value")
    master.kill()
    master.start()
    wait_until(lambda: store.put("later", b"value") == 0, "the store is back")
    return store.get("key")


@differs(mooncake=b"value", ours=b"")
def tenants_are_always_separate(store, master):
    store.put("key", b"value")
    return connect(master.address, tenant_id="other").get("key")


@differs(mooncake=-600, ours=0)
def sizes_have_more_spellings(store, master):
    settings = {"local_hostname": "127.0.0.1", "metadata_server": "P2PHANDSHAKE", "master_server_addr": master.address}
    return MooncakeDistributedStore().setup({**settings, "global_segment_size": "32MiB"})


@differs(mooncake=b"va\xff\xff\xff", ours=b"va\0\0\0")
def unwritten_ranges_of_a_put_session_are_zeros(store, master):
    memory = registered(store)
    memory.bytes[:2] = b"va"
    store.put("earlier", b"\xff" * 5)
    store.remove("earlier")
    store.batch_put_session_start(["key"], [5])
    store.batch_put_from_multi_buffer_ranges(["key"], [[memory.at(0)]], [[2]], [[0]])
    store.batch_put_session_end(["key"])
    return store.get("key")


@differs(mooncake=b"", ours=b"value")
def a_put_does_not_wait_for_a_put_session(store, master):
    store.batch_put_session_start(["key"], [5])
    assert store.put("key", b"value") == 0
    store.batch_put_session_revoke(["key"])
    return store.get("key")


# Other choices.


@differs(mooncake=1, ours=2)
def an_upsert_follows_its_replica_count(store, master):
    other, config = connect(master.address), ReplicateConfig()
    config.replica_num = 2
    store.put("key", b"old")
    store.upsert("key", b"new", config)
    return len(other.get_replica_desc("key"))


@differs(mooncake=-706, ours=0)
def a_put_of_an_existing_key_leases_nothing(store, master):
    store.put("key", b"value")
    store.put("key", b"value")
    return store.remove("key")


@differs(mooncake=-12, ours=-600)
def an_unknown_buffer_is_a_bad_argument(store, master):
    return store.unregister_buffer(registered(store).at(8))


@differs(mooncake=-600, ours=0)
def a_put_of_an_existing_key_ignores_its_pin(store, master):
    config = ReplicateConfig()
    config.soft_pin_action, config.soft_pin_ttl_ms = SoftPinAction.ENABLE, 10**12
    store.put("key", b"value")
    return store.put("key", b"value", config)


@differs(mooncake=[1, 1], ours=[-600, -600])
def patterns_have_no_backreferences_or_lookaround(store, master):
    store.put_batch(["aa", "bc"], [b"value"] * 2)
    return [store.remove_by_regex(pattern) for pattern in (r"(a)\1", "b(?=c)")]


# Mooncake's quirks.


@differs(mooncake=b"b", ours=b"a")
def a_key_repeated_in_a_put_keeps_its_first_value(store, master):
    memory = registered(store)
    memory.bytes[:2] = b"ab"
    store.batch_put_from(["key", "key"], [memory.at(0), memory.at(1)], [1, 1])
    return store.get("key")


@differs(mooncake=[-800], ours=[5])
def slices_may_total_more_than_the_value(store, master):
    memory = registered(store)
    store.put("key", b"value")
    return store.batch_get_into_multi_buffers(["key"], [[memory.at(0), memory.at(8)]], [[4, 4]])


@differs(mooncake=[b""], ours=[])
def an_empty_batch_gives_an_empty_list(store, master):
    return store.get_batch([])


@differs(mooncake=600, ours=-600)
def every_error_code_is_negative(store, master):
    memory = registered(store)
    return store.put_from_with_metadata("", memory.at(0), memory.at(8), 8, 8)


@differs(mooncake=[1], ours=[])
def a_scalar_tensor_keeps_its_shape(store, master):
    import torch

    store.put_tensor("key", torch.tensor(1.5))
    return list(store.get_tensor("key").shape)


def main(name, folder):
    case = CASES[name]
    with EitherMaster(Path(folder)) as master:
        master.command += case.flags
        store = connect(master.start().address)
        Path(folder, "result").write_text(repr(case(store, master)))
        store.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
