"""What a play needs on either side: a master, memory, and a record of calls in which no address or port shows."""

import ctypes
import os
import socket
import zlib

from support import Master, MiB, fetch


class EitherMaster(Master):
    """Started with the flags that both masters take."""

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [word for word in self.command if not str(word).startswith("--data_dir")]
        os.environ["XDG_STATE_HOME"] = str(folder)

    def serves(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            socket.create_connection(self.ports[0].getsockname()).close()
            return '"service_ready":true' in fetch(self.http_port, "/health").replace(" ", "")
        except OSError:
            return False


class Aliased:
    """A value that differs between the sides, recorded under a name that does not."""

    def __new__(cls, value, name):
        made = super().__new__(cls, value)
        made.name = name
        return made


class Named(Aliased, str):
    pass


class Address(Aliased, int):
    pass


class Memory:
    def __init__(self, name, size=MiB):
        self.name, self.size = name, size
        self.bytes = bytearray(size)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self.bytes))

    def at(self, offset):
        return Address(self._base + offset, f"{self.name}+{offset}")


def show(value):
    kind = type(value).__name__
    if isinstance(value, Aliased):
        return value.name
    if isinstance(value, Memory):
        return f"{value.name} is {show(value.bytes)}"
    if isinstance(value, bytes | bytearray) or kind == "BufferHandle":
        return f"<{kind} of {len(value)}, crc {zlib.crc32(value):08x}>"
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {show(item)}' for key, item in sorted(value.items()))}}}"
    if kind == "ReplicateConfig":
        return f"<{value.replica_num} replicas, groups {value.group_ids}, {value.soft_pin_action.name}>"
    if kind == "ReplicaDescriptor":
        tiers = value.is_memory_replica(), value.is_disk_replica(), value.is_local_disk_replica()
        return f"<{value.status.name} {tiers} of {value.get_memory_descriptor().buffer_descriptor.size}>"
    if kind == "Tensor":
        import torch

        data = value.contiguous().reshape(-1).view(torch.uint8).tolist() if value.numel() else []
        return f"<{value.dtype} {list(value.shape)} {show(bytes(data))}>"
    if kind == "TransferOpcode":
        return value.name
    return repr(value)


class Recorded:
    """Passes calls on to `target`, and notes each with its result."""

    def __init__(self, target, name, record):
        self.target, self._name, self._record = target, name, record

    def __getattr__(self, method):
        def call(*args, seen_as=lambda result: result, **kwargs):
            words = [*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())]
            try:
                result = getattr(self.target, method)(*args, **kwargs)
                outcome = show(seen_as(result))
            except (TypeError, RuntimeError) as error:
                result, outcome = None, f"raises {type(error).__name__}"
            self._record(f"{self._name}.{method}({', '.join(words)}) -> {outcome}")
            return result

        return call
