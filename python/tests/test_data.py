"""Every form of put and get moves the right bytes."""

import copy
import ctypes
import mmap

import numpy as np
import pytest

from mooncake.store import MooncakeDistributedStore, ReplicaStatus, ReplicateConfig, SoftPinAction
from support import GiB, KiB, MiB, address, reserve_port


@pytest.mark.parametrize("protocol", ["tcp", "rdma"])
def test_two_stores_in_one_process(master, noise, capfd, monkeypatch, protocol):
    monkeypatch.setenv("MC_MS_FILTERS", "none")  # Any host is then one without RDMA.
    writer, reader = MooncakeDistributedStore(), MooncakeDistributedStore()
    source, target = noise(4_000_000), np.zeros(4_000_000, np.uint8)
    with reserve_port() as nobody:
        metadata = f"http://localhost:{nobody.getsockname()[1]}/metadata"
        by_name = master.address.replace("127.0.0.1", "localhost")
        for store, array in (writer, source), (reader, target):
            assert store.setup("localhost", metadata, 512 * MiB, 16 * MiB, protocol, "", by_name) == 0
            assert store.register_buffer(address(array), array.nbytes) == 0
            about_rdma = [line for line in capfd.readouterr().err.splitlines() if "rdma" in line.lower()]
            assert len(about_rdma) == (protocol == "rdma")

    assert writer.put_from("array", address(source), source.nbytes) == 0
    assert reader.get_into("array", address(target), target.nbytes) == source.nbytes
    assert np.array_equal(source, target)
    assert writer.unregister_buffer(address(source)) == reader.unregister_buffer(address(target)) == 0
    assert writer.close() == reader.close() == 0


# get copies values of up to 256 KiB, and reads larger ones in place.
@pytest.mark.parametrize("size", [1, 256 * KiB, 256 * KiB + 1, 5 * MiB])
def test_values_round_trip(pair, noise, size):
    writer, reader = pair
    value = noise(size).tobytes()
    assert writer.put("key", value) == 0
    assert (reader.is_exist("key"), reader.get_size("key")) == (1, size)
    assert reader.get("key") == value
    assert reader.get_batch(["key", "none", "key"]) == [value, b"", value]
    assert reader.batch_get_buffer(["none", "key"]) == [None, value]


def test_a_value_past_4_gib_round_trips(stores):
    size = 4 * GiB + 5
    store = stores(segment=size + 64 * MiB)
    # Pages that are only read take no memory.
    source = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    marks = [0, 2 * GiB, 4 * GiB - 1, 4 * GiB, size - 1]
    source[marks] = [1, 2, 3, 4, 5]
    assert store.put_from("large", address(source), size) == 0
    target = np.zeros(size, np.uint8)
    assert store.get_into("large", address(target), size) == size
    assert target[marks].tolist() == [1, 2, 3, 4, 5]
    assert np.count_nonzero(target) == len(marks)


def test_slicing_may_differ_between_put_and_get(pair, noise):
    writer, reader = pair
    source, target = noise(1000), np.zeros(1100, np.uint8)
    s, t = address(source), address(target)
    written = writer.batch_put_from_multi_buffers(["a", "b"], [[s + 300, s, s], [s + 400]], [[100, 0, 300], [600]])
    assert written == [0, 0]
    read = reader.batch_get_into_multi_buffers(["a", "b"], [[t], [t + 400, t + 401, t + 1050]], [[400], [1, 640, 50]])
    assert read == [400, 600]
    assert np.array_equal(target, np.concatenate([source[300:400], source[:300], source[400:], np.zeros(100)]))


def test_each_entry_of_a_batch_gets_its_own_result(pair, noise):
    writer, reader = pair
    source, huge, target = noise(300), np.zeros(65 * MiB, np.uint8), np.zeros((5, 100), np.uint8)
    s = address(source)
    assert writer.batch_put_from(
        ["a", "null", "a", "", "huge", "empty", "b"],
        [s, 0, s + 100, s, address(huge), s, s + 200],
        [100, 100, 100, 100, huge.nbytes, 0, 100],
    ) == [0, -600, 0, -600, -200, -600, 0]
    assert reader.batch_get_into(
        ["a", "huge", "b", "b", "a", "b"], [*map(address, target), 0], [100, 100, 99, 100, 100, 100]
    ) == [100, -704, -600, 100, 100, -600]
    assert np.array_equal(target[[0, 3, 4]], [source[:100], source[200:], source[:100]])


def test_keys_are_any_text_or_bytes(store):
    for keys in (["a", "a\0", "a\0b", "\0"], ["é", "e", "键", "🥮\0x"], [b"\xff", "text", b"raw"]):
        values = [repr(key).encode() for key in keys]
        assert store.put_batch(keys, values) == 0
        assert [store.get(key) for key in keys] == store.get_batch(keys) == values
        assert [store.is_exist(key) for key in keys] == [1] * len(keys)
        assert store.batch_is_exist([*keys, "", "absent"]) == [1] * len(keys) + [0, 0]
    assert store.get("é".encode()) == "'é'".encode()


def test_put_takes_every_byte_of_any_buffer(store):
    matrix = np.arange(12, dtype=np.float64).reshape(3, 4)
    values = {"wide": matrix, "strided": matrix[:, ::2], "turned": matrix.T, "read-only": memoryview(b"abcdef")[2:]}
    for key, value in values.items():
        assert store.put(key, value) == 0
        assert store.get(key) == value.tobytes()
    assert store.put_parts("parts", b"ab", b"", bytearray(b"cd"), memoryview(b"e-f")[::2]) == 0
    assert store.get("parts") == b"abcdef"
    with pytest.raises(RuntimeError, match="1-D bytes"):
        store.put_parts("matrix", matrix)


def test_the_first_value_stays(store):
    assert store.put("key", b"first") == store.put("key", b"second") == 0
    assert store.get("key") == b"first"


def test_empty_input_and_misses_are_quiet(store, noise, logged):
    buffer = noise(8)
    assert store.put_from("key", address(buffer), 0) == store.put_parts("key") == store.put_parts("key", b"") == 0
    assert store.put_batch([], []) == store.batch_get_session_end([]) == 0
    assert store.batch_put_from([], [], []) == store.batch_put_from_multi_buffers([], [], []) == []
    assert store.batch_get_into([], [], []) == store.batch_get_into_multi_buffers([], [], []) == []
    assert store.get_batch([]) == store.batch_get_buffer([]) == store.batch_is_exist([]) == []
    for key in "key", "":
        assert (store.get(key), store.is_exist(key)) == (b"", 0)
        assert store.get_into(key, address(buffer), 8) == store.get_size(key) == store.remove(key) == -704
        assert store.batch_get_session_start([key]) == [-704]
        assert store.batch_get_replica_desc([key]) == {}
    assert logged() == []


def test_removal_respects_leases(store):
    assert store.put_batch(["a", "b", "c", "d"], [b"x"] * 4) == 0
    assert store.batch_is_exist(["a", "b"]) == [1, 1]
    assert [store.remove("a"), store.remove("a", force=True), store.remove("a"), store.remove("c")] == [
        -706,
        0,
        -704,
        0,
    ]
    assert [store.remove_all(), store.remove_all(force=True)] == [1, 1]
    assert store.batch_is_exist(["a", "b", "c", "d"]) == [0] * 4


def test_a_session_reads_ranges_of_one_value(pair):
    writer, reader = pair
    target = np.zeros(5, np.uint8)
    t = address(target)

    def read(*offsets):
        return reader.batch_get_into_multi_buffer_ranges(["key"], [[t, t + 2]], [[2, 3]], [offsets])

    assert writer.put("key", b"0123456789") == 0
    assert read(0, 0) == [-600]
    assert reader.batch_get_session_start(["key", "none"]) == [0, -704]
    assert (read(8, 1), target.tobytes()) == ([5], b"89123")
    assert read(9, 1) == [-600]
    assert reader.batch_get_into_multi_buffer_ranges(["key"], [[]], [[]], [[]]) == [0]

    assert writer.remove("key", force=True) == 0
    assert read(0, 0) == [-707]
    assert writer.put("key", b"abcdefghij") == 0
    assert read(0, 0) == [-707]
    assert reader.batch_get_session_start(["key"]) == [0]
    assert (read(0, 7), target.tobytes()) == ([5], b"abhij")
    assert reader.batch_get_session_end(["key", "none"]) == 0
    assert read(0, 0) == [-600]


@pytest.mark.parametrize("size", [4 * KiB, MiB])
def test_a_buffer_handle_takes_up_local_buffer_while_anything_views_it(stores, noise, size):
    store, value = stores(local_buffer=size * 3 // 2), noise(size).tobytes()
    assert store.put("key", value) == 0
    handle, refused = store.batch_get_buffer(["key", "key"])
    assert refused is None
    assert handle.size() == len(handle) == size
    assert ctypes.string_at(handle.ptr(), size) == copy.copy(handle) == value
    view = memoryview(handle)
    assert (view.readonly, view.shape, view[0]) == (False, (size,), value[0])

    del handle
    assert (store.get("key"), store.put("other", value)) == (b"", -600)
    del view
    assert (store.get("key"), store.put("other", value)) == (value, 0)
    assert store.put("larger", value * 2) == -600


def test_pointer_calls_need_no_local_buffer(stores, noise):
    store, buffer = stores(local_buffer=0), noise(8)
    assert store.put("key", b"x") == store.put_parts("key", b"x") == store.put_batch(["key"], [b"x"]) == -600
    assert store.put_from("key", address(buffer), 8) == 0
    assert store.get_into("key", address(buffer), 8) == 8
    assert (store.get("key"), store.batch_get_buffer(["key"])) == (b"", [None])


def test_the_config_places_replicas(stores, noise):
    first, second = stores(), stores()
    names, buffer = [first.get_hostname(), second.get_hostname()], noise(5)

    def places(key):
        replicas = first.batch_get_replica_desc([key, "none"])[key]
        for replica in replicas:
            assert (replica.status, replica.is_memory_replica()) == (ReplicaStatus.COMPLETE, True)
            assert not replica.is_disk_replica() and not replica.is_local_disk_replica()
            assert replica.get_memory_descriptor().buffer_descriptor.size == 5
        return sorted(replica.get_memory_descriptor().buffer_descriptor.transport_endpoint for replica in replicas)

    assert first.put("many", b"value", ReplicateConfig(replica_num=3)) == 0
    assert places("many") == sorted(names)
    for store, name, other in (first, *names), (second, *reversed(names)):
        assert first.put(f"list {name}", b"value", ReplicateConfig(preferred_segments=["unknown", name])) == 0
        config = ReplicateConfig(preferred_segment=name, preferred_segments=[other], group_ids=["group"])
        assert first.put(f"one {name}", b"value", config) == 0
        config = ReplicateConfig(prefer_alloc_in_same_node=True)
        assert store.batch_put_from_multi_buffers([f"own {name}"], [[address(buffer)]], [[5]], config) == [0]
        assert places(f"list {name}") == places(f"one {name}") == places(f"own {name}") == [name]


def test_pinned_values_outlast_others_in_a_full_pool(stores):
    store, value = stores(segment=4 * MiB), bytes(256 * KiB)
    soft = ReplicateConfig(soft_pin_ttl_ms=3_600_000)
    soft.with_soft_pin = True
    assert soft.soft_pin_action == SoftPinAction.ENABLE
    assert store.put("hard", value, ReplicateConfig(with_hard_pin=True)) == store.put("soft", value, soft) == 0
    assert [store.put(f"plain {i}", value) for i in range(40)] == [0] * 40
    assert store.batch_is_exist(["hard", "soft", "plain 0", "plain 39"]) == [1, 1, 0, 1]


def test_the_config_answers_the_engines_probes():
    assert hasattr(ReplicateConfig, "group_ids")
    assert "replica_num=1" in str(ReplicateConfig())
    with pytest.raises(AttributeError):
        ReplicateConfig().replicas = 2


@pytest.mark.parametrize("row", [list, tuple, np.array, lambda numbers: list(np.array(numbers))])
def test_slices_come_in_any_sequence_of_integers(store, row):
    source, target = np.arange(8, dtype=np.uint8), np.zeros(8, np.uint8)
    halves = [row([address(source) + 4, address(source)])]
    assert store.batch_put_from_multi_buffers(["k"], halves, [row([4, 4])]) == [0]
    assert store.batch_get_into(["k"], row([address(target)]), row([8])) == [8]
    assert list(target) == [4, 5, 6, 7, 0, 1, 2, 3]
    with pytest.raises(TypeError, match="ints of 0 or more"):
        store.batch_get_into_multi_buffers(["k"], halves, [row([4, -4])])
