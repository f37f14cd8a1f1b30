"""The transfer engine, in the ways that the inference engines call it."""

import gc
import signal
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mooncake
from mooncake.engine import TransferEngine, TransferOpcode
from support import ROOT, KiB, Master, address, complaints, reserve_port, run, wait_until

PAGE = 4 * KiB

# Prints its port and the address of 64 pages, and then for each line that it gets their sum.
DECODER = """
    import numpy as np
    from mooncake.engine import TransferEngine

    engine, pages = TransferEngine(), np.zeros(64 * 4 * KiB, np.uint8)
    assert engine.initialize("127.0.0.1:1", MASTER, "tcp", "") == 0
    assert engine.register_memory(address(pages), pages.nbytes) == 0
    print(engine.get_rpc_port(), address(pages), flush=True)
    for _ in sys.stdin:
        print(pages.sum(), flush=True)
"""


@pytest.fixture(autouse=True)
def tcp_only(plain_environment, monkeypatch):
    """A host's NICs would otherwise be used."""
    monkeypatch.setenv("MC_FORCE_TCP", "1")


def start(host="127.0.0.1", metadata="P2PHANDSHAKE", protocol="tcp"):
    engine = TransferEngine()
    assert engine.initialize(host, metadata, protocol, "") == 0
    return engine


def name(engine):
    return f"127.0.0.1:{engine.get_rpc_port()}"


def total_in(decoder):
    print(file=decoder.stdin, flush=True)
    return int(decoder.stdout.readline())


def test_sglang_prefill_and_decode(noise, logged):
    prefill, decode = start(protocol="rdma"), start(protocol="rdma")
    source, target = noise((8, 24, PAGE)), np.zeros((8, 24, PAGE), np.uint8)
    for engine, layers in (prefill, source), (decode, target):
        assert engine.batch_register_memory([address(layer) for layer in layers], [layers[0].nbytes] * 8) == 0
    peer = name(decode)
    aux, first_token = np.zeros(8, np.uint8), noise(8)
    assert decode.register_memory(address(aux), 8) == 0
    assert prefill.send_probe(peer) == 0

    def send(request):
        pages = [(layer, page) for layer in range(8) for page in (request, request + 12)]
        here = [address(source[layer, page]) for layer, page in pages]
        there = [address(target[layer, 23 - page]) for layer, page in pages]
        return prefill.batch_transfer_sync_write(peer, here, there, [PAGE] * len(pages))

    with ThreadPoolExecutor(12) as senders:
        assert list(senders.map(send, range(12))) == [0] * 12
    assert prefill.transfer_sync_write(peer, address(first_token), address(aux), 8) == 0
    assert np.array_equal(target[:, ::-1], source) and np.array_equal(aux, first_token)
    assert logged() == []

    assert decode.batch_register_memory([address(target)], [PAGE]) == -7
    assert decode.batch_unregister_memory([address(layer) for layer in target]) == 0
    assert decode.unregister_memory(address(aux)) == 0
    target[:] = 0
    assert send(0) == -1 and not target.any()
    del decode, engine
    assert prefill.send_probe(peer) == -102
    assert len(logged()) == 3


def test_vllm_sends_to_another_process(start_python, noise):
    decoder = start_python(DECODER, "P2PHANDSHAKE")
    port, base = map(int, decoder.stdout.readline().split())
    assert 15000 <= port <= 17000
    engine, cache = start(protocol="rdma"), noise((64, PAGE))
    assert engine.batch_register_memory([address(cache)], [cache.nbytes]) == 0

    def send(first):
        blocks = range(first, 64, 10)
        here, there = [address(cache[i]) for i in blocks], [base + i * PAGE for i in blocks]
        return engine.batch_transfer_sync_write(f"127.0.0.1:{port}", here, there, [PAGE] * len(blocks))

    with ThreadPoolExecutor(10) as senders:
        assert list(senders.map(send, range(10))) == [0] * 10
    back = np.zeros_like(cache)
    assert engine.transfer_sync_read(f"127.0.0.1:{port}", address(back), base, back.nbytes) == 0
    assert total_in(decoder) == cache.sum() and np.array_equal(back, cache)

    # A transfer waits for a peer that has paused, and does not hold its caller up meanwhile.
    decoder.send_signal(signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{decoder.pid}/stat").read_text().split()[2] == "T", "the decoder stops")
    back[:] = 1
    batch = engine.transfer_submit_write(f"127.0.0.1:{port}", address(back), base, back.nbytes)
    assert batch > 0 and engine.transfer_check_status(batch) == 0
    decoder.send_signal(signal.SIGCONT)
    wait_until(lambda: engine.transfer_check_status(batch) == 1, "the transfer ends")
    assert total_in(decoder) == back.nbytes


def test_a_name_in_the_metadata_service_survives_a_kill(tmp_path, start_python):
    with Master(tmp_path) as master, reserve_port() as reserved:
        port = reserved.getsockname()[1]
        master.command += ["--enable_http_metadata_server", "--http_metadata_server_host=127.0.0.1"]
        master.command += [f"--http_metadata_server_port={port}"]
        master.start()
        engine, ones = TransferEngine(), np.ones(PAGE, np.uint8)
        assert engine.initialize_ext("localhost:2", f"127.0.0.1:{port}/metadata", "tcp", "", "http") == 0
        for length in 5, 7:
            decoder = start_python(DECODER, f"http://127.0.0.1:{port}/metadata")
            base = int(decoder.stdout.readline().split()[1])
            assert engine.transfer_sync_write("127.0.0.1:1", address(ones), base, length) == 0
            assert total_in(decoder) == length and engine.get_first_buffer_address("127.0.0.1:1") == base
            decoder.kill()
            decoder.wait()
        assert engine.send_probe("127.0.0.1:1") == -102
        del engine


def test_managed_buffers_and_every_form_of_transfer():
    near, far = start(), start()
    assert near.get_first_buffer_address(name(far)) == 0
    here, there = near.allocate_managed_buffer(PAGE), far.allocate_managed_buffer(PAGE)
    assert near.get_first_buffer_address(name(far)) == there
    assert near.write_bytes_to_buffer(here, b"abcd", 4) == 0 and near.write_bytes_to_buffer(here + 4, "ef", 2) == 0

    def piece(local, remote):
        return name(far), [here + local], [there + remote], [2]

    assert near.transfer_sync(name(far), here, there + 4, 2, TransferOpcode.Write) == 0
    ids = [
        near.batch_transfer_async_write(*piece(2, 2)),
        near.batch_transfer_async(*piece(4, 0), near.TransferOpcode.Write),
    ]
    assert near.get_batch_transfer_status(ids) == 0
    assert far.read_bytes_from_buffer(there, 6) == b"efcdab"
    assert near.batch_transfer_sync_read(*piece(0, 0)) == 0
    assert near.batch_transfer_sync(*piece(2, 4), opcode=TransferOpcode.Read) == 0
    assert near.get_batch_transfer_status([near.batch_transfer_async_read(*piece(4, 2))]) == 0
    assert near.read_bytes_from_buffer(here, 6) == b"efabcd"
    assert near.batch_transfer_sync_write(name(far), [], [], []) == 0

    ids = [near.batch_transfer_async_write(*piece(0, PAGE - 1)), near.batch_transfer_async_write(*piece(0, 8))]
    assert near.get_batch_transfer_status(ids) == -1 and far.read_bytes_from_buffer(there + 8, 2) == b"ef"
    assert far.free_managed_buffer(there, PAGE) == 0
    assert near.batch_transfer_sync_write(*piece(0, 0)) == -1


def test_ipv6_and_the_port_range(monkeypatch):
    with socket.socket(socket.AF_INET6) as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("::1", 0))
        port = reserved.getsockname()[1]
        near = start("::1")
        monkeypatch.setenv("MC_MIN_RPC_PORT", str(port))
        monkeypatch.setenv("MC_MAX_RPC_PORT", str(port))
        far = start("[::1]:1")
    there, data = far.allocate_managed_buffer(3), np.frombuffer(b"six", np.uint8)
    assert near.transfer_sync_write(f"[::1]:{port}", address(data), there, 3) == 0
    assert far.read_bytes_from_buffer(there, 3) == b"six"
    assert TransferEngine().initialize("::1", "P2PHANDSHAKE", "tcp", "") == -1


def test_sglang_shares_an_engine_and_a_buffer_with_its_store(stores, noise):
    engine, sender, pool, data = start(), start(), np.zeros(2 * PAGE, np.uint8), noise(PAGE)
    peer = name(engine)
    store = stores(host=peer, engine=engine.get_engine())
    assert store.get_hostname() == peer
    assert store.register_buffer(address(pool), pool.nbytes) == 0
    assert sender.transfer_sync_write(peer, address(data), address(pool), PAGE) == -1
    assert engine.register_memory(address(pool), PAGE) == 0
    assert sender.transfer_sync_write(peer, address(data), address(pool), PAGE) == 0
    assert store.put_from("page", address(pool), PAGE) == 0
    assert stores(segment=0).get("page") == data.tobytes()

    assert store.close() == 0
    assert sender.transfer_sync_read(peer, address(pool) + PAGE, address(pool), PAGE) == 0
    assert np.array_equal(pool[PAGE:], data)


def test_the_handle_for_a_store_keeps_its_engine():
    engine, prober = start(), start()
    peer, alive, handle = name(engine), weakref.ref(engine), engine.get_engine()
    del engine
    gc.collect()
    assert prober.send_probe(peer) == 0
    del handle
    assert alive() is None and prober.send_probe(peer) == -102


def test_bad_input_gives_a_code_and_one_line(logged):
    engine, unopened, memory = start(), TransferEngine(), np.zeros(3 * PAGE, np.uint8)
    peer, base = name(engine), address(memory)
    assert engine.register_memory(base, PAGE) == 0
    for call, result, cause in [
        (lambda: unopened.initialize("", "P2PHANDSHAKE", "tcp", ""), -1, "local_hostname is empty"),
        (lambda: unopened.initialize("127.0.0.1", "", "tcp", ""), -1, "metadata_server is empty"),
        (lambda: unopened.initialize("127.0.0.1", "127.0.0.1:2379", "tcp", ""), -1, "etcd and Redis are not offered"),
        (unopened.get_rpc_port, -1, "call initialize first"),
        (lambda: unopened.transfer_submit_write(peer, base, base, 1), 0, "call initialize first"),
        (lambda: engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""), -1, "initialized already"),
        (lambda: engine.register_memory(base + PAGE, 0), -1, "cannot register 0 bytes"),
        (lambda: engine.register_memory(0, 1), -1, "null"),
        (lambda: engine.batch_register_memory([base + PAGE, base + 1], [PAGE, 1]), -7, "overlaps"),
        (lambda: engine.unregister_memory(base + PAGE), -3, "no registered buffer starts there"),
        (lambda: engine.batch_register_memory([base], []), -1, "differ in length"),
        (lambda: engine.batch_transfer_sync_write(peer, [base], [base], []), -1, "differ in length"),
        (lambda: engine.batch_transfer_async_read(peer, [base], [], [1]), 0, "differ in length"),
        (lambda: engine.transfer_sync_write(peer, base, base + 1, PAGE), -1, "outside the peer's registered buffers"),
        (lambda: engine.transfer_sync_write(peer, 0, base, 1), -1, "null"),
        (lambda: engine.transfer_sync_write("127.0.0.1", base, base, 1), -1, "write host:port"),
        (lambda: engine.transfer_check_status(12345), -1, "no transfer has the id"),
        (lambda: engine.get_batch_transfer_status([0]), -1, "failed submission"),
        (lambda: engine.allocate_managed_buffer(0), 0, "above 0"),
        (lambda: engine.free_managed_buffer(base, PAGE), -1, "no managed buffer"),
        (lambda: engine.write_bytes_to_buffer(base, b"ab", 3), -1, "the data has 2 bytes"),
        (lambda: engine.read_bytes_from_buffer(2 * PAGE, 1), b"", "not mapped"),
    ]:
        assert call() == result, cause
        [line] = logged()
        assert cause in line
    for call in [
        lambda: engine.register_memory(-1, 1),
        lambda: engine.transfer_sync_write(None, base, base, 1),
        lambda: engine.transfer_sync_write(peer, base, base, 1.0),
        lambda: engine.transfer_sync(peer, base, base, 1, 2),
        lambda: engine.allocate_managed_buffer(1 << 64),
    ]:
        with pytest.raises(TypeError):
            call()


def test_a_forked_child_is_refused_and_leaves_the_engine_alone(run_python):
    done = run_python("""
        from mooncake.engine import TransferEngine

        engine = TransferEngine()
        assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
        peer = f"127.0.0.1:{engine.get_rpc_port()}"
        if os.fork() == 0:
            sys.exit(engine.send_probe(peer) != -1 or engine.allocate_managed_buffer(1) != 0)
        assert os.wait()[1] == 0 and engine.send_probe(peer) == 0
    """)
    assert ["forked" in line for line in complaints(done.stderr)] == [True, True]


def test_the_c_example(tmp_path):
    package = Path(mooncake.__file__).parent
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{package}/include"]
    link = [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lmooncake"]
    run(["gcc", *flags, ROOT / "examples/c/transfer.c", *link, "-o", tmp_path / "program"])
    assert run([tmp_path / "program"]).stdout == "the peer holds: hello\n"


def test_arrays_and_pages_move_what_they_name():
    here, there = start(), start()
    source, sink = np.arange(200, dtype=np.uint8), np.zeros(200, np.uint8)
    assert there.register_memory(address(sink), sink.nbytes) == 0
    pages = np.array([1, 3]), np.array([2, 5], np.uint64), np.array([[address(source), 7, address(sink), 11, 2]])
    assert here.batch_transfer_sync_write_pages(name(there), *pages) == 0
    assert {int(at): sink[at] for at in sink.nonzero()[0]} == {22: 7, 23: 8, 55: 21, 56: 22}

    source[:] = 0
    assert here.batch_transfer_sync_read_pages(name(there), *pages, max_batch_size=1) == 0
    assert source.nonzero()[0].tolist() == [7, 8, 21, 22]

    arrays = [np.array([number]) for number in (address(source) + 7, address(sink) + 100, 2)]
    assert here.batch_transfer_sync_write_arrays(name(there), *arrays, nic_hint="mlx5_0") == 0
    source[:] = 0
    assert here.get_batch_transfer_status([here.batch_transfer_async_read_arrays(name(there), *arrays)]) == 0
    assert source[7:9].tolist() == sink[100:102].tolist() == [7, 8]
    assert here.batch_transfer_sync_read_arrays(name(there), *[np.array([], np.int64)] * 3) == 0


@pytest.mark.parametrize(
    ("lengths", "error"),
    [
        ([1], TypeError),
        (np.array([1], np.int32), TypeError),
        (np.array([1.0]), TypeError),
        (np.array([1], ">i8"), TypeError),
        (np.arange(4)[::2], TypeError),
        (np.array([-1]), ValueError),
        (np.array([1, 2]), ValueError),
    ],
)
def test_a_bad_array_raises(lengths, error):
    with pytest.raises(error):
        TransferEngine().batch_transfer_sync_write_arrays("127.0.0.1:1", np.array([8]), np.array([8]), lengths)


def test_memory_that_is_not_remote_accessible_stays_closed():
    here, there = start(), start()
    source, private = np.ones(8, np.uint8), np.zeros(8, np.uint8)
    assert there.register_memory(address(private), 8, remote_accessible=False) == 0
    assert here.transfer_sync_write(name(there), address(source), address(private), 8) == -1 and not private.any()
    assert [there.unregister_memory(address(private)) for _ in range(2)] == [0, -3]
    assert there.register_memory(address(private), 8) == 0
    assert there.register_memory(address(private), 8, remote_accessible=False) == -7
