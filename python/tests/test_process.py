"""The Go runtime is a good guest in a Python process: threads, signals, exit and fork."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import PATIENCE, KiB, MiB, address, complaints, connect

BUFFER = np.zeros(8, np.uint8)


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (lambda s: s.put("other", b"x"), 0),
        (lambda s: s.get("key"), b"value"),
        (lambda s: s.get_into("key", address(BUFFER), 8), 5),
        (lambda s: s.batch_is_exist(["key"]), [1]),
    ],
)
def test_calls_release_the_gil(own_master, call, result):
    """Only this thread can thaw the master, so a call that kept the GIL would time out."""
    store = connect(own_master.start().address)
    assert store.put("key", b"value") == 0
    own_master.freeze()
    calling = threading.Event()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(lambda: calling.set() or call(store))
        calling.wait()
        time.sleep(0.1)
        assert not pending.done()
        own_master.thaw()
        assert pending.result() == result
    store.close()


def test_close_may_race_with_calls(stores):
    value = os.urandom(300 * KiB)
    assert stores().put("key", value) == 0
    store, running = stores(segment=0), threading.Barrier(9)

    def use():
        assert store.get("key") == value
        running.wait(PATIENCE)
        while (read := store.get("key")) == value:
            assert store.put("key", value) in (0, -600)
        return read, store.is_exist("key")

    with ThreadPoolExecutor(10) as pool:
        users = [pool.submit(use) for _ in range(8)]
        running.wait(PATIENCE)
        assert list(pool.map(lambda _: store.close(), range(2))) == [0, 0]
        assert [user.result() for user in users] == [(b"", -600)] * 8


def test_two_processes_race_on_keys(master, store, start_python):
    code = """
        store = connect(MASTER, segment=0)
        print("ready", flush=True)
        value = input().encode() * 100_000
        print({store.put(f"key {i}", value) for i in range(50)})
    """
    racers = {name: start_python(code, master.address) for name in "ab"}
    assert [racer.stdout.readline() for racer in racers.values()] == ["ready\n"] * 2
    for name, racer in racers.items():
        print(name, file=racer.stdin, flush=True)
    assert [racer.communicate()[0] for racer in racers.values()] == ["{0}\n"] * 2
    assert set(store.get_batch([f"key {i}" for i in range(50)])) <= {b"a" * 100_000, b"b" * 100_000}


def test_threads_and_descriptors_stay_few_under_load(stores, run_python, monkeypatch):
    assert stores().put("key", b"v" * 100) == 0
    monkeypatch.setenv("MC_FORCE_TCP", "1")
    done = run_python("""
        from concurrent.futures import ThreadPoolExecutor
        store = connect(MASTER)
        with ThreadPoolExecutor(32) as pool:
            gets = pool.map(lambda _: all(store.get("key") == b"v" * 100 for _ in range(300)), range(32))
            assert all(gets)
        print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
    """)
    threads, descriptors = map(int, done.stdout.split())
    assert threads <= 32 and descriptors <= 100


CTRL_C = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"


# The kernel may hand the signal to any thread. The second case makes sure that it is not the main one.
@pytest.mark.parametrize(
    "prepare",
    [
        "",
        "import threading; threading.Thread(target=time.sleep, args=[3600], daemon=True).start()\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n",
    ],
)
def test_ctrl_c_ends_a_setup_that_finds_no_master(own_master, start_python, monkeypatch, prepare):
    monkeypatch.setenv("MC_RPC_TIMEOUT_MS", "100")
    monkeypatch.setenv("MC_STORE_CLIENT_SETUP_RETRIES", "1000000")
    child = start_python(CTRL_C + prepare + "connect(MASTER)", own_master.address)
    assert "cannot reach the master" in child.stderr.readline()
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=PATIENCE)[1]


def test_ctrl_c_ends_a_busy_program_and_unmounts(master, start_python):
    code = "s = connect(MASTER); s.put('k', bytes(MiB)); print(s.get_hostname(), flush=True)\nwhile True: s.get('k')"
    child = start_python(CTRL_C + code, master.address)
    name = child.stdout.readline().strip()
    assert name in master.segments()
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=PATIENCE)[1]
    assert name not in master.segments()


def test_signals_stay_with_python(run_python):
    """Handlers from before and after loading both run, while other threads are in Go."""
    done = run_python("""
        import faulthandler, threading
        faulthandler.enable()
        seen = set()
        for number in signal.SIGTERM, signal.SIGUSR1:
            signal.signal(number, lambda number, _: seen.add(number))
        store = connect(MASTER)
        signal.signal(signal.SIGUSR2, lambda number, _: seen.add(number))
        store.put("key", b"value")

        def read():
            while store.get("key") == b"value":
                pass

        readers = [threading.Thread(target=read) for _ in range(4)]
        for reader in readers:
            reader.start()
        for _ in range(100):
            for reader in readers:
                for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG:
                    signal.pthread_kill(reader.ident, number)
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGTERM)
        wait_until(lambda: len(seen) == 3, "each handler has run")
        print(all(reader.is_alive() for reader in readers))
        store.close()
    """)
    assert done.stdout == "True\n"


def test_a_broken_pipe_does_not_end_the_program(run_python):
    done = run_python("""
        store = connect(MASTER)
        read, write = os.pipe()
        os.close(read)
        os.dup2(write, 2)
        print(store.put("", b"x"))
        try:
            os.write(write, b"x")
        except BrokenPipeError:
            print("raised")
    """)
    assert done.stdout == "-600\nraised\n"


def test_faulthandler_still_reports_a_crash_in_python(master, start_python):
    code = """
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        store = connect(MASTER, segment=0)
        ctypes.string_at(0)
    """
    child = start_python(code, master.address)
    assert "Fatal Python error: Segmentation fault" in child.communicate(timeout=PATIENCE)[1]
    assert child.returncode != 0


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "threading.Thread(target=lambda: [store.get('key') for _ in iter(int, 1)], daemon=True).start()",
        "del store; os._exit(0)",
    ],
)
def test_exit_without_close_unmounts(master, run_python, ending):
    done = run_python(f"""
        import threading
        store = connect(MASTER)
        store.put("key", bytes({MiB}))
        handles = store.batch_get_buffer(["key"])
        print(store.get_hostname(), flush=True)
        {ending}
    """)
    assert done.stdout.strip() not in master.segments()
    assert "Exception" not in done.stderr


def test_import_then_fork_then_setup(run_python):
    done = run_python("""
        store = MooncakeDistributedStore()
        assert (store.health_check(), store.close()) == (1, 0)
        assert "libmooncake" not in Path("/proc/self/maps").read_text()
        if pid := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        assert store.setup("127.0.0.1", "", 16 * MiB, MiB, "tcp", "", MASTER) == store.put("key", b"value") == 0
        print(store.get("key"))
    """)
    assert done.stdout == "b'value'\n"


def test_a_child_forked_after_setup_fails_and_leaves_the_parent_alone(master, stores, start_python):
    parent = start_python(
        """
        store = connect(MASTER)
        assert store.put("key", b"value") == 0
        handles = store.batch_get_buffer(["key"])
        if (pid := os.fork()) == 0:
            assert (store.put("other", b"x"), store.get("key"), store.batch_is_exist(["key"])) == (-600, b"", [-600])
            assert MooncakeDistributedStore().setup("127.0.0.1", "", 0, 0, "tcp", "", MASTER) == -600
            assert handles.pop() == b"value"
            sys.exit()
        print(os.waitpid(pid, 0)[1], store.get("key"), flush=True)
        input()
        """,
        master.address,
    )
    assert parent.stdout.readline() == "0 b'value'\n"
    assert stores(segment=0).get_batch(["key", "other"]) == [b"value", b""]
    lines = complaints(parent.communicate("\n", timeout=PATIENCE)[1])
    assert len(lines) == 4 and all(f"forked after process {parent.pid}" in line for line in lines)


def test_only_the_monitor_is_slowed(run_python, monkeypatch):
    """With this setting Go's monitor thread prints lines, which shows which thread it is."""
    monkeypatch.setenv("GODEBUG", "schedtrace=1")
    run_python("""
        import ctypes, os, pathlib, time
        from concurrent.futures import ThreadPoolExecutor
        from mooncake._native import lib

        def timer_slack():
            return ctypes.CDLL(None).prctl(30)

        def printing():
            threads = set(pathlib.Path("/proc/self/task").iterdir()) - earlier
            return [(t / "comm").read_text().strip() for t in threads if int((t / "io").read_text().split()[3]) > 1000]

        before, earlier = timer_slack(), set(pathlib.Path("/proc/self/task").iterdir())
        lib.close(0)
        while not printing():
            time.sleep(0.01)
        assert (printing(), timer_slack()) == (["mooncake-sysmon"], before)

        os.environ["MC_FORCE_TCP"] = "1"
        holder, store = connect(MASTER), connect(MASTER, segment=0)
        with ThreadPoolExecutor(8) as pool:
            assert not any(pool.map(lambda i: store.put(f"monitor{i}", bytes(100_000)), range(100)))
            # A thread that the monitor has started has its name and slack until it first runs.
            while sum("sysmon" in p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/comm")) > 1:
                time.sleep(0.01)
    """)


def test_a_gomaxprocs_that_the_runtime_has_not_seen_leaves_the_bounds_in_place(run_python, monkeypatch):
    monkeypatch.setenv("GODEBUG", "schedtrace=10")
    monkeypatch.delenv("GOMAXPROCS", raising=False)
    traced = run_python("""
        import os, time
        os.environ["GOMAXPROCS"] = "1"
        connect(MASTER, segment=0)
        time.sleep(0.5)
    """)
    assert 4 <= int(re.findall(r"gomaxprocs=(\d+) ", traced.stderr)[-1]) <= 8
