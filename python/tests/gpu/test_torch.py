"""Needs PyTorch and a CUDA GPU. Run it with ordinary and with expandable allocations."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import KiB, MiB, blocks, connect

LAYERS, SLICE = 16, 32 * KiB


def noise(*shape):
    values = torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return values


def zeros_like(tensor):
    values = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    return values


@pytest.fixture(params=["own", "shm", "tcp"])
def pair(request, stores, monkeypatch):
    if request.param == "tcp":
        monkeypatch.setenv("MC_FORCE_TCP", "1")
    holder = stores(segment=512 * MiB)
    return (holder, holder) if request.param == "own" else (stores(segment=0), stores(segment=0))


@pytest.mark.parametrize("registered", [True, False])
def test_contiguous(pair, registered):
    writer, reader = pair
    source = noise(100 * MiB + 13)[5:]
    target, size = zeros_like(source), source.numel()
    if registered:
        assert writer.register_buffer(source.data_ptr(), size) == reader.register_buffer(target.data_ptr(), size) == 0
    assert writer.put_from("k", source.data_ptr(), size) == 0
    assert reader.get_into("k", target.data_ptr(), size) == size
    assert torch.equal(source, target)

    host = torch.zeros(size, dtype=torch.uint8).pin_memory()
    assert reader.get_into("k", host.data_ptr(), size) == size
    assert torch.equal(source.cpu(), host)


def scattered(layers, indices):
    """Addresses and sizes of KV blocks, each of which has a slice in every layer's tensor."""
    return [[layer[i].data_ptr() for layer in layers] for i in indices], [[SLICE] * LAYERS] * len(indices)


def test_scattered_per_layer_and_ranged(pair):
    writer, reader = pair
    source = [noise(64, SLICE) for _ in range(LAYERS)]
    target = [zeros_like(layer) for layer in source]
    for store, layers in (writer, source), (reader, target):
        assert [store.register_buffer(layer.data_ptr(), layer.numel()) for layer in layers] == [0] * LAYERS
    keys, order = [f"block{i}" for i in range(64)], torch.randperm(64).tolist()
    assert writer.batch_put_from_multi_buffers(keys, *scattered(source, order)) == [0] * 64
    assert reader.batch_get_into_multi_buffers(keys, *scattered(target, order)) == [LAYERS * SLICE] * 64
    assert all(map(torch.equal, source, target))

    assert reader.batch_get_session_start(keys) == [0] * 64
    for number, layer in enumerate(source):
        into = zeros_like(layer)
        addresses = [[into[i].data_ptr() + 7] for i in order]
        read = reader.batch_get_into_multi_buffer_ranges(
            keys, addresses, [[SLICE - 7]] * 64, [[number * SLICE + 7]] * 64
        )
        assert read == [SLICE - 7] * 64
        assert torch.equal(into[:, 7:], layer[:, 7:]) and not into[:, :7].any()


def current_context():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


def test_threads_keep_their_contexts(pair):
    writer, reader = pair
    source = noise(8, 20, MiB + 1)
    target, size = zeros_like(source), MiB + 1
    addresses = [
        [(a.data_ptr(), b.data_ptr()) for a, b in zip(*rows, strict=True)] for rows in zip(source, target, strict=True)
    ]

    def work(thread):
        for i, (start, end) in enumerate(addresses[thread]):
            assert writer.put_from(f"{thread}/{i}", start, size) == 0
            assert reader.get_into(f"{thread}/{i}", end, size) == size
        return current_context()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [None] * 8
    mine = current_context()
    assert mine and work(0) == mine
    assert torch.equal(source, target)


def test_a_put_waits_for_the_default_stream(pair):
    source = zeros_like(noise(MiB))
    source.fill_(1)  # The first launch loads the kernel, which waits for the whole device.
    assert pair[0].put_from("warm", source.data_ptr(), MiB) == 0
    torch.cuda._sleep(500_000_000)
    source.fill_(7)
    assert pair[0].put_from("k", source.data_ptr(), MiB) == 0
    assert pair[1].get("k") == b"\7" * MiB


def test_checksums_and_bad_sizes(stores, monkeypatch, logged):
    monkeypatch.setenv("MC_STORE_CHECKSUM", "1")
    store, source = stores(segment=64 * MiB), noise(9 * MiB)
    target = zeros_like(source)
    assert store.put_from("k", source.data_ptr(), source.numel()) == 0
    assert store.get("k") == source.cpu().numpy().tobytes()
    assert store.get_into("k", target.data_ptr(), target.numel()) == target.numel()
    assert store.register_buffer(source.data_ptr(), 1 << 45) == -600
    assert "past the end of their GPU allocation" in logged()[0]


def test_transfers_do_not_break_a_graph_capture(master):
    source, step = noise(MiB), torch.zeros(1, device="cuda")
    graph, results = torch.cuda.CUDAGraph(), []
    store = connect(master.address, segment=256 * MiB)
    with torch.cuda.graph(graph):
        step += 1
        thread = threading.Thread(target=lambda: results.append(store.put_from("k", source.data_ptr(), MiB)))
        thread.start()
        thread.join()
    graph.replay()
    assert (results, step.item(), store.close()) == ([0], 1, 0)


@pytest.mark.parametrize("load_driver", [False, True])
def test_host_memory_alone_starts_nothing(run_python, load_driver):
    run_python(f"""
        import ctypes
        if {load_driver}:
            cuda = ctypes.CDLL("libcuda.so.1")
            assert cuda.cuInit(0) == 0
        store, buffer = connect(MASTER), ctypes.create_string_buffer(MiB)
        assert store.register_buffer(ctypes.addressof(buffer), MiB) == 0
        assert store.put("k", b"value") == 0 and store.get("k") == b"value"
        if {load_driver}:
            flags, active = ctypes.c_uint(), ctypes.c_int(1)
            assert cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)) == 0
            assert not active.value
        else:
            assert "libcuda" not in open("/proc/self/maps").read()
    """)


def test_the_documented_example(store):
    exec(blocks("docs/gpu.md", "python")[0], {"torch": torch, "store": store})
    assert store.get("key") == b"\1" * MiB
