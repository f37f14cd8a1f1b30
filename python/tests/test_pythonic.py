"""mooncake.Store, with NumPy. tensors/ has what needs torch."""

import re
import signal
import struct
from array import array

import numpy as np
import pytest

from mooncake import BusyError, InvalidError, MissingKeyError, NoSpaceError, Store, UnavailableError
from support import ROOT, KiB, MiB, address


@pytest.fixture
def pool(master, logged):
    with Store(master.address, segment_size="16MB", host="127.0.0.1") as joined:
        yield joined


def test_a_local_pool_can_be_joined_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Store.local("8MB") as local, Store(local.master, host="127.0.0.1") as guest:
        assert local.master.startswith("127.0.0.1:") and local.name in repr(local)
        guest.put("key", b"value")
        assert local["key"] == b"value"
        assert len(list(tmp_path.iterdir())) == 1
    with pytest.raises(InvalidError, match="closed"):
        local.get("key")
    with pytest.raises(InvalidError, match="too small"):
        Store.local("4KB")
    assert list(tmp_path.iterdir()) == []


def test_the_documented_example_cleans_up_at_exit(run_python, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    [example] = [block for block in blocks if "Store.local" in block]
    assert run_python(example.replace('"1GB"', '"8MB"') + "left_open = Store.local('1MB')").stdout == "2\n"
    assert list(tmp_path.iterdir()) == []


def test_any_buffer_goes_in_and_comes_out(pool, noise):
    matrix = noise(48).view(np.int32).reshape(3, 4)
    values = {"bytes": b"abc", "array": array("d", [1.5]), "matrix": matrix, "turned": matrix.T, "big": noise(MiB)}
    pool.put_many(values)
    assert pool.get_many([*values, "none"]) == [*(memoryview(v).tobytes() for v in values.values()), None]

    out, spare = np.zeros_like(matrix), bytearray(5)
    with pool.registered(out):
        assert pool.get_many_into({"matrix": out, "none": spare, "bytes": spare}) == [48, None, 3]
    assert np.array_equal(out, matrix) and spare == b"abc\0\0"
    with pool.registered(out):
        assert pool.get_into("matrix", out[0], offset=32) == 16
    assert np.array_equal(out[0], matrix[2])


def test_replacing_pinning_and_replicas(pool, stores):
    observer = stores(segment=4 * MiB)
    pool.put("key", b"first", replicas=2)
    pool.put("key", b"second")
    assert (pool["key"], len(observer.get_replica_desc("key"))) == (b"first", 2)
    pool.put("key", b"third", replace=True)
    assert (pool["key"], pool.size("key")) == (b"third", 5)

    for pin in "hard", "soft", None:
        pool.put(f"pin {pin}", bytes(512 * KiB), pin=pin)
    for i in range(100):
        pool.put(f"filler {i}", bytes(512 * KiB))
    assert pool.keys("pin") == ["pin hard", "pin soft"]


def test_listing_counting_and_removal(pool):
    keys = ["a/1", "a/2", "a/\0é", b"a/\xff", "b"]
    pool.put_many(dict.fromkeys(keys, b"x"))
    assert (pool.keys("a/"), pool.keys("c")) == (["a/\0é", "a/1", "a/2", b"a/\xff"], [])
    assert set(pool) == set(keys)
    assert [pool.count_leading(k) for k in (["a/1", "a/2", "none", "b"], iter(["none", "b"]), [])] == [2, 0, 0]
    with pytest.raises(BusyError, match="leased") as refusal:
        pool.remove("a/1")
    assert refusal.value.code == -706
    assert [pool.remove("a/1", force=True), pool.remove("b"), pool.remove("b")] == [True, True, False]
    assert [pool.clear(), "a/2" in pool, pool.clear(force=True), "a/2" in pool] == [2, True, 1, False]


def test_a_miss(pool, stores):
    assert stores(segment=0).batch_put_session_start(["unfinished"], [8]) == [0]
    for key in "none", "unfinished":
        assert (pool.get(key), pool.get(key, 5), key in pool) == (None, 5, False)
        for read in pool.__getitem__, pool.size, pool.get_array, lambda key: pool.get_into(key, bytearray(8)):
            with pytest.raises(MissingKeyError, match=key):
                read(key)
    with pytest.raises(BusyError):
        pool.remove("unfinished")


def test_a_silent_master_is_an_outage(own_master, monkeypatch):
    monkeypatch.setenv("MC_RPC_TIMEOUT_MS", "100")
    with pytest.raises(UnavailableError, match=own_master.address):
        Store(own_master.address, host="127.0.0.1")
    monkeypatch.delenv("MC_RPC_TIMEOUT_MS")
    Store(own_master.start().address, host="127.0.0.1").close()  # Waits for its election.
    monkeypatch.setenv("MC_RPC_TIMEOUT_MS", "2000")
    with Store(own_master.address, host="127.0.0.1") as store:
        own_master.kill()
        with pytest.raises(UnavailableError, match=own_master.address):
            store.get("key")


def test_a_dead_holder_is_an_outage(own_master, start_python):
    holder = start_python(
        "s = connect(MASTER); print(s.put('key', b'x'), flush=True); input()", own_master.start().address
    )
    assert holder.stdout.readline() == "0\n"
    holder.send_signal(signal.SIGKILL)
    holder.wait()
    with Store(own_master.address, host="127.0.0.1") as store:
        for _ in range(2):  # The first read finds out, and the second knows.
            with pytest.raises(UnavailableError):
                store.get("key")
        assert store.get("none") is None


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda s: s.put("new", b""), InvalidError, "empty"),
        (lambda s: s.put("new", bytes(17 * MiB)), NoSpaceError, "space"),
        (lambda s: s.put("new", b"x", pin="firm"), InvalidError, "hard"),
        (lambda s: s.put("new", "text"), TypeError, "bytes-like"),
        (lambda s: s.put("new", np.array([None])), TypeError, "objects"),
        (lambda s: s.put_tensor("new", b"x"), TypeError, "tensor"),
        (lambda s: s.put_tensor("new", np.zeros(2, ">f4")), InvalidError, "convert"),
        (lambda s: s.put_tensor("new", np.zeros([1] * 9)), InvalidError, "at most 8"),
        (lambda s: s.get_array("key"), InvalidError, "put_tensor"),
        (lambda s: s.get_into("key", bytearray(4)), InvalidError, "larger"),
        (lambda s: s.get_into("key", bytearray(4), offset=2), InvalidError, "outside"),
        (lambda s: s.get_into("key", bytearray(4), offset=-1), InvalidError, "0 or more"),
        (lambda s: s.get_into("key", bytes(8)), TypeError, "read-only"),
        (lambda s: s.get_into("key", np.zeros(16)[::2]), InvalidError, "contiguous"),
        (lambda s: s.get_many("key"), TypeError, "list of keys"),
    ],
)
def test_a_failure_raises_and_logs_nothing(pool, logged, call, kind, cause):
    pool.put("key", b"value")
    with pytest.raises(kind, match=cause):
        call(pool)
    assert (logged(), pool.keys()) == ([], ["key"])


def test_arrays_keep_their_dtype_and_shape(pool, noise):
    kinds = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
    arrays = [noise(24).astype(kind).reshape(2, 3, 4).T for kind in kinds] + [np.array(1.5), np.zeros((0, 3))]
    for i, stored in enumerate(arrays):
        pool.put_tensor(str(i), stored)
        np.testing.assert_array_equal(pool.get_array(str(i)), stored, strict=True)


def header(dtype=6, dims=2, size=24, shape=(2, 3)):
    """As Mooncake 0.3.13 writes it for a whole tensor."""
    shape = [*shape, *[-1] * (8 - len(shape))]
    return struct.pack("<4sHHii8xQQ16q136x", b"NOOM", 1, 304, dtype, dims, 304, size, *shape, *shape)


def test_the_header_is_mooncakes(pool, stores):
    matrix, store = np.arange(6, dtype=np.int32).reshape(2, 3), stores()
    pool.put_tensor("key", matrix)
    assert pool["key"] == header() + matrix.tobytes()
    value = np.frombuffer(pool["key"], np.uint8)
    assert store.batch_put_tensor_from(["cut", "copy"], [address(value)] * 2, [327, 328]) == [-600, 0]
    assert np.array_equal(pool.get_array("copy"), matrix)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"dtype": dtype} for dtype in (15, -1)),
        *({"dims": dims} for dims in (9, -1)),
        *({"shape": shape} for shape in ((3, 3), (-2, -3), (2**62 + 2, 3))),
        {"size": 20},
    ],
    ids=str,
)
def test_a_header_that_does_not_fit_its_value_is_refused(pool, wrong):
    pool.put("key", header(**wrong) + bytes(24))
    with pytest.raises(InvalidError, match="tensor"):
        pool.get_array("key")
