"""A reader is told where its value is, is frozen, and wakes when another value is there."""

import os
import signal
import socket
import threading
from contextlib import suppress

import numpy as np
import pytest

from mooncake import Store
from support import PATIENCE, MiB, connect

LANE = 2
READS = {
    "get": ("store.get('k')", "b''"),
    "get_batch": ("store.get_batch(['k'])", "[b'']"),
    "batch_get_buffer": ("store.batch_get_buffer(['k'])", "[None]"),
    "get_buffer": ("store.get_buffer('k')", "None"),
    "get_into": ("store.get_into('k', at, MiB)", "-707"),
    "batch_get_into": ("store.batch_get_into(['k'], [at], [MiB])", "[-707]"),
    "multi_buffers": ("store.batch_get_into_multi_buffers(['k'], [[at, at + 9]], [[9, MiB - 9]])", "[-707]"),
    "ranges": ("store.batch_get_into_multi_buffer_ranges(['k'], [[at]], [[100]], [[5]])", "[-707]"),
    "get_into_ranges": ("store.get_into_ranges([at], [['k']], [[[0]]], [[[5]]], [[[100]]])", "[[[-707]]]"),
    # Both values are tensors, so one that got through would import torch or be printed.
    "get_tensor": ("store.get_tensor('k')", "None"),
    "get_tensor_into": ("store.get_tensor_into('k', at, MiB)", "None"),
    "Store.get": ("pythonic.get('k')", "None"),
    "Store.get_many_into": ("pythonic.get_many_into({'k': buffer})", "[None]"),
}


class Relay:
    """Forwards connections to the master, and can hold the replies on lanes back."""

    def __init__(self, master):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.master = ("127.0.0.1", int(master.rsplit(":", 1)[1]))
        self.open, self.holding = threading.Event(), threading.Event()
        self.open.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self.listener.accept()
                greeting = caller.recv(7, socket.MSG_WAITALL | socket.MSG_PEEK)
                master = socket.create_connection(self.master)
                for ends in (caller, master, False), (master, caller, greeting[6:] == bytes([LANE])):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, may_hold):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if may_hold and not self.open.is_set():
                    self.holding.set()
                    self.open.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


# Over TCP, one call for each way that the library fills memory.
@pytest.mark.parametrize(
    ("call", "path"), [(call, "shm") for call in READS] + [(call, "tcp") for call in ("get", "multi_buffers", "ranges")]
)
def test_a_frozen_reader_gets_an_error_and_not_the_new_bytes(master, start_python, monkeypatch, call, path):
    read, failure = READS[call]
    holder, relay = connect(master.address, segment=MiB), Relay(master.address)
    writer = Store(master.address, host="127.0.0.1")
    writer.put_tensor("k", np.full(MiB - 304, 1, np.uint8))
    monkeypatch.setenv("MC_FORCE_TCP", str(path == "tcp"))
    code = f"""
        import ctypes, mooncake
        pythonic = mooncake.Store(MASTER, host="127.0.0.1")
        store, buffer = connect(MASTER, segment=0), ctypes.create_string_buffer(MiB)
        at = ctypes.addressof(buffer)
        assert store.batch_get_session_start(['k']) == [0] and store.register_buffer(at, MiB) == 0
        assert 'k' in pythonic
        print(flush=True)
        input()
        print(repr({read})[:40], flush=True)
    """
    reader = start_python(code, relay.address)
    reader.stdout.readline()
    relay.open.clear()
    print(file=reader.stdin, flush=True)
    assert relay.holding.wait(PATIENCE)
    reader.send_signal(signal.SIGSTOP)
    os.waitpid(reader.pid, os.WUNTRACED)
    relay.open.set()

    assert holder.remove("k", force=True) == 0
    writer.put_tensor("other", np.full(MiB - 304, 2, np.uint8))
    reader.send_signal(signal.SIGCONT)
    assert reader.stdout.readline().strip() == failure
    writer.close()
    assert holder.close() == 0
    relay.listener.close()
