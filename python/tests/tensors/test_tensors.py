"""The calls that need torch. `make test-tensors` installs it; with a GPU, each test also runs there."""

import struct

import pytest
import torch

from mooncake import InvalidError, Store
from mooncake.store import ReplicateConfig

# In the order of their numbers in Mooncake's header.
DTYPES = [
    *(torch.float32, torch.float64, torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32),
    *(torch.int64, torch.uint64, torch.bool, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
]


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def cube(device):
    return torch.arange(24, dtype=torch.float32, device=device).reshape(2, 3, 4)


def same(got, wanted):
    return (got.dtype, got.shape, got.tolist()) == (wanted.dtype, wanted.shape, wanted.tolist())


def test_every_dtype_and_shape_round_trips(pair, cube):
    writer, reader = pair
    tensors = [cube.to(dtype) for dtype in DTYPES]
    tensors += [cube.transpose(0, 2), cube[1, 2, 3], cube[:0], cube[:, 1], cube.clone().requires_grad_()]
    keys = [str(i) for i in range(len(tensors))]
    assert writer.batch_put_tensor(keys, tensors) == [0] * len(keys)
    *read, missing = reader.batch_get_tensor([*keys, "none"])
    assert missing is None and all(map(same, read, tensors))
    assert [reader.get(key)[8] for key in keys[: len(DTYPES)]] == list(range(len(DTYPES)))


def test_only_upserts_replace(store, cube):
    two = ReplicateConfig(replica_num=2)
    assert store.put_tensor("key", cube) == store.pub_tensor("key", -cube, two) == 0
    assert store.batch_pub_tensor(["key"], [-cube], two) == [0]
    assert same(store.get_tensor("key"), cube)
    upserts = [
        lambda t: store.upsert_tensor("key", t),
        lambda t: store.upsert_pub_tensor("key", t, two),
        lambda t: store.batch_upsert_tensor(["key"], [t])[0],
        lambda t: store.batch_upsert_pub_tensor(["key"], [t], two)[0],
    ]
    for i, upsert in enumerate(upserts):
        assert upsert(cube[..., i]) == 0 and same(store.get_tensor("key"), cube[..., i])


def test_a_refused_tensor_spares_the_rest_of_its_batch(store, cube, logged):
    refused = [None, cube.cpu().numpy(), cube.to(torch.complex64), torch.zeros([1] * 9), cube.to_sparse()]
    refused.append(cube.to("meta"))
    keys = [*map(str, range(len(refused))), "key"]
    config = ReplicateConfig(group_ids=keys)
    assert store.batch_pub_tensor(keys, [*refused, cube], config) == [-600] * len(refused) + [0]
    assert len(logged()) == len(refused)
    assert store.batch_is_exist(keys) == [0] * len(refused) + [1]
    assert store.batch_put_tensor(["a", "b"], [cube]) == [-600, -600]
    assert store.put("raw", bytes(400)) == 0 and store.get_tensor("raw") is None


def test_a_read_into_a_buffer_views_it_and_can_be_put_back(pair, cube, device):
    writer, reader = pair
    buffer = torch.zeros(1024, dtype=torch.uint8).to(device)
    p, size = buffer.data_ptr(), 304 + 96
    assert writer.put_tensor("key", cube) == 0
    assert reader.get_tensor_into("key", p, size - 1) is None
    first, missing, second = reader.batch_get_tensor_into(["key", "none", "key"], [p, p, p + 512], [512] * 3)
    assert missing is None and same(second, cube)
    assert (first.data_ptr(), first.device) == (p + 304, buffer.device)

    assert same(first.neg_(), -cube)
    assert reader.put_tensor_from("copy", p, size) == reader.upsert_tensor_from("key", p, size) == 0
    assert same(writer.get_tensor("copy"), -cube) and same(writer.get_tensor("key"), -cube)
    assert reader.batch_upsert_tensor_from(["key", "bad"], [p + 512, p], [size, size + 1]) == [0, -600]
    assert same(writer.get_tensor("key"), cube)


def test_shards(store, cube):
    assert store.put_tensor_with_tp("key", cube, tp_size=2, split_dim=2) == 0
    assert all(same(store.get_tensor_with_tp("key", rank, 2), part) for rank, part in enumerate(cube.chunk(2, 2)))
    # As Mooncake 0.3.13 writes it.
    whole, part = [2, 3, 4, *[-1] * 5], [2, 3, 2, *[-1] * 5]
    fields = b"NOOM", 1, 304, 0, 3, 1, 304, 48, *whole, *part, 1, 1, 1, 2, 2, 2
    assert store.get("key_tp_1")[:304] == struct.pack("<4sHHiiqQQ16qqqiiqq96x", *fields)

    assert store.batch_put_tensor_with_tp(["a", "odd", "none"], [cube, cube[0], None], tp_size=2) == [0, -600, -600]
    shard, missing = store.batch_get_tensor_with_tp(["a", "odd"], 1, 2)
    assert same(shard, cube[1:]) and missing is None
    assert store.put_tensor_with_tp("bad", cube, tp_size=2, split_dim=-1) == -600
    assert store.put_tensor_with_tp("plain", cube) == 0 and same(store.get_tensor("plain"), cube)
    assert same(store.get_tensor_with_tp("plain"), cube)


def test_safetensors(store, cube, tmp_path, monkeypatch):
    from safetensors.torch import load_file, save_file  # The other tests run on hosts without it.

    monkeypatch.chdir(tmp_path)
    assert store.put_tensor("key", cube) == store.save_tensor_to_safetensor("key") == 0
    assert same(load_file("key")["key"], cube)
    assert store.save_tensor_to_safetensor("none") == -1100
    assert store.save_tensor_to_safetensor("key", tmp_path / "no" / "folder") == -600

    save_file({"a": cube, "b": -cube}, "two")
    for key, stored_as, tensor in ("b", "b", -cube), ("other", "other", cube), (None, "two", cube):
        assert same(store.load_tensor_from_safetensor(key, "two"), tensor)
        assert same(store.get_tensor(stored_as), tensor)
    (tmp_path / "text").write_text("not a safetensors file")
    assert [store.load_tensor_from_safetensor("new", name) for name in ("text", "absent")] == [None, None]


def test_the_pythonic_store(cube, device):
    with Store.local("16MB") as store:
        half = cube.bfloat16()
        store.put("raw", half.transpose(0, 1))
        out = half.new_zeros(3, 2, 4)
        with store.registered(out):
            assert store.get_into("raw", out) == 48
        assert same(out, half.transpose(0, 1))
        with pytest.raises(InvalidError, match="contiguous"):
            store.get_into("raw", out.transpose(0, 1))

        store.put_tensor("half", half)
        store.put_tensor("array", cube.cpu().numpy())
        read = store.get_tensor("half", device)
        assert same(read, half) and read.device == half.device and same(store.get_tensor("array"), cube)
        with pytest.raises(InvalidError, match="get_tensor"):
            store.get_array("half")
        with pytest.raises(InvalidError, match="put_tensor"):
            store.get_tensor("raw", device)
