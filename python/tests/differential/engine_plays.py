"""Random calls on two transfer engines. They keep clear of the cases in differences.py."""

from stage import Address, Memory, Named, Recorded

from mooncake.engine import TransferEngine, TransferOpcode
from support import KiB, wait_until

SLOT = 128 * KiB


class Transfers:
    length = 100

    def __init__(self, master, record):
        self.engines = [Recorded(TransferEngine(), name, record) for name in "AB"]
        self.memories = [Memory(name) for name in "ab"]
        self.names = []
        for engine, memory, name in zip(self.engines, self.memories, "AB", strict=True):
            assert engine.target.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
            assert engine.target.register_memory(memory.at(0), memory.size) == 0
            self.names.append(Named(f"127.0.0.1:{engine.target.get_rpc_port()}", name))

    def begin(self):
        for memory in self.memories:
            memory.bytes[:] = self.random.randbytes(memory.size)

    def end(self):
        pass

    def close(self):
        self.engines.clear()

    def ranges(self, count):
        """Gives an engine, and the arguments for a batch between it and the other."""
        near = self.random.randrange(2)
        addresses = [
            [memory.at(slot * SLOT + self.random.randrange(KiB)) for slot in self.random.sample(range(8), count)]
            for memory in (self.memories[near], self.memories[1 - near])
        ]
        sizes = [self.random.choice([1, 100, 4 * KiB, 64 * KiB + 1, 100_000]) for _ in range(count)]
        return self.engines[near], (self.names[1 - near], *addresses, sizes)

    def one_range(self):
        engine, (peer, *lists) = self.ranges(1)
        return engine, (peer, *(only for [only] in lists))

    def start(self, engine, method, arguments, **options):
        """Calls `method` in one of its three spellings."""
        if way := self.random.choice(["_read", "_write", ""]):
            return getattr(engine, method + way)(*arguments, **options)
        opcode = self.random.choice([TransferOpcode.Read, TransferOpcode.Write])
        return getattr(engine, method)(*arguments, opcode, **options)

    def step_transfer(self):
        engine, arguments = self.one_range()
        self.start(engine, "transfer_sync", arguments)

    def step_batch(self):
        engine, arguments = self.ranges(self.random.randint(1, 6))
        self.start(engine, "batch_transfer_sync", arguments)

    def step_batch_of_unequal_lists(self):
        engine, (*arguments, sizes) = self.ranges(3)
        self.start(engine, "batch_transfer_sync", (*arguments, sizes[1:]))

    def step_async_batch(self):
        engine, arguments = self.ranges(self.random.randint(1, 6))
        batch = self.start(engine, "batch_transfer_async", arguments, seen_as=bool)
        engine.get_batch_transfer_status([Address(batch, "batch")])

    def step_submit_and_poll(self):
        engine, arguments = self.one_range()
        transfer = engine.transfer_submit_write(*arguments, seen_as=bool)
        statuses = []
        wait_until(lambda: statuses.append(engine.target.transfer_check_status(transfer)) or statuses[-1], "it ends")
        assert statuses[-1] == 1

    def step_register(self):
        engine, spare = self.random.choice(self.engines), Memory("spare", 64 * KiB)
        offsets = [0, 4 * KiB, 32 * KiB]
        for _ in range(4):
            address, size = spare.at(self.random.choice(offsets)), self.random.choice([0, 4 * KiB, 16 * KiB])
            match self.random.randrange(4):
                case 0:
                    engine.register_memory(address, size)
                case 1:
                    engine.batch_register_memory([address], [size])
                case 2:
                    engine.unregister_memory(address)
                case 3:
                    engine.batch_unregister_memory([address])
        for offset in offsets:
            engine.unregister_memory(spare.at(offset))

    def step_managed_buffer(self):
        engine, (peer, _, remote, size) = self.one_range()
        buffer = Address(engine.allocate_managed_buffer(size, seen_as=bool), "managed")
        engine.write_bytes_to_buffer(buffer, self.random.randbytes(size), size)
        self.start(engine, "transfer_sync", (peer, buffer, remote, size))
        engine.read_bytes_from_buffer(buffer, size)
        engine.free_managed_buffer(buffer, size)

    def step_ask_about_the_peer(self):
        near = self.random.randrange(2)
        engine, peer, base = self.engines[near], self.names[1 - near], self.memories[1 - near].at(0)
        engine.send_probe(peer)
        engine.get_first_buffer_address(peer, seen_as=lambda address: address == base)
