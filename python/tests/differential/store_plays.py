"""Random calls on two stores that share a pool. They keep clear of the cases in differences.py."""

import itertools

from stage import Address, Memory, Named, Recorded

from mooncake.store import ReplicateConfig, SoftPinAction
from support import KiB, MiB, connect, wait_until

KEYS = [f"{model}@{block}" for model in ("llama", "qwen/7b") for block in ("0", "1", "10", "é", "a b")]
SIZES = [1, 7, 100, 4 * KiB, 5000, 70_000]
# Each key of a batch gets a slot of its own, so that the order of a batch's copies does not matter.
SLOT = 128 * KiB


class Pool:
    length = 150

    def __init__(self, master, record):
        self.stores = [Recorded(connect(master.address, segment=64 * MiB), name, record) for name in "AB"]
        self.segments = [
            Named(store.target.get_hostname(), name) for store, name in zip(self.stores, "AB", strict=True)
        ]
        self.source, self.sink = Memory("source"), Memory("sink")
        self.memories = [self.sink]
        for store in self.stores:
            for memory in self.source, self.sink:
                assert store.target.register_buffer(memory.at(0), memory.size) == 0

    def begin(self):
        # One count for the play, since the sides differ on an upsert that changes it.
        self.replicas = self.random.choice([1, 2, 3])
        self.source.bytes[:] = self.random.randbytes(self.source.size)
        self.sink.bytes[:] = bytes(self.sink.size)

    def end(self):
        self.stores[0].get_batch(KEYS)
        self.stores[0].remove_all(True)

    def close(self):
        for store in self.stores:
            store.target.close()

    @property
    def store(self):
        return self.random.choice(self.stores)

    def call(self, *methods):
        return getattr(self.store, self.random.choice(methods))

    def write(self, *methods):
        """As `call`, for writes. Only Mooncake leases what a put finds or an upsert leaves, so this does too."""
        method = self.random.choice(methods)

        def call(keys, *args, **kwargs):
            listed = keys if isinstance(keys, list) else [keys]
            self.store.batch_is_exist(listed)
            getattr(self.store, method)(keys, *args, **kwargs)
            if "upsert" in method:
                self.store.batch_is_exist(listed)

        return call

    def sometimes(self, chance=0.08):
        return self.random.random() < chance

    def key(self):
        return self.random.choice(KEYS)

    def keys(self):
        return self.random.sample(KEYS, self.random.randint(1, 4))

    def size(self):
        return self.random.choice(SIZES)

    def value(self):
        return self.random.randbytes(self.size())

    def somewhere(self):
        return self.source.at(self.random.randrange(self.source.size - SLOT))

    def slots(self, keys):
        return [self.sink.at(index * SLOT) for index in range(len(keys))]

    def cut(self, size):
        """Gives up to four (offset, length) that cover `size` bytes."""
        edges = sorted({0, size, *(self.random.randrange(size) for _ in range(self.random.randrange(4)))})
        return [(start, end - start) for start, end in itertools.pairwise(edges)]

    def config(self):
        config = ReplicateConfig()
        config.replica_num = self.replicas
        config.preferred_segment = self.random.choice([*self.segments, "", "127.0.0.1:1"])
        if self.sometimes(0.2):
            config.soft_pin_action = SoftPinAction.ENABLE
        return config


class Values(Pool):
    """Whole values: puts, upserts, gets, lookups and removals."""

    def step_put(self):
        value = b"" if self.sometimes() else self.value()
        self.write("put", "upsert")(self.key(), value, self.config())

    def step_put_with_a_bad_setting(self):
        key, config = self.key(), self.config()
        match self.random.randrange(5):
            case 0:
                key = ""
            case 1:
                config.replica_num = 0
            case 2:
                config.group_ids = ["one", "too many"]
            case 3:
                config.prefer_alloc_in_same_node = True
            case 4:
                key = "never stored"
                config.soft_pin_action, config.soft_pin_ttl_ms = SoftPinAction.ENABLE, 10**12
        self.write("put", "upsert")(key, self.value(), config)

    def step_put_parts(self):
        parts = [self.value() for _ in range(self.random.randrange(3))]
        self.write("put_parts", "upsert_parts")(self.key(), *[part[:30_000] for part in parts], config=self.config())

    def step_put_batch(self):
        keys = self.keys()
        values = [self.value() for _ in range(len(keys) + self.sometimes())]
        self.write("put_batch", "upsert_batch")(keys, values, self.config())

    def step_put_from(self):
        size = 0 if self.sometimes() else self.size()
        self.write("put_from", "upsert_from")(self.key(), self.somewhere(), size, self.config())

    def step_put_from_with_metadata(self):
        self.write("put_from_with_metadata")(
            self.key(), self.somewhere(), self.somewhere(), self.size(), 64, self.config()
        )

    def step_batch_put_from(self):
        keys = [] if self.sometimes() else self.keys()
        sizes = [self.size() for _ in range(len(keys) + self.sometimes())]
        self.write("batch_put_from", "batch_upsert_from")(keys, [self.somewhere() for _ in keys], sizes, self.config())

    def step_batch_put_from_slices(self):
        keys = self.keys()
        sizes = [[length for _, length in self.cut(self.size())] for _ in keys]
        addresses = [[self.somewhere() for _ in row] for row in sizes]
        self.write("batch_put_from_multi_buffers")(keys, addresses, sizes, self.config())

    def step_ask_about_a_key(self):
        key = "" if self.sometimes() else self.key()
        self.call("get", "get_buffer", "is_exist", "get_size", "get_replica_desc")(key)

    def step_ask_about_keys(self):
        self.call("get_batch", "batch_get_buffer", "batch_is_exist", "batch_get_replica_desc")(self.keys())

    def step_get_into(self):
        self.store.get_into(self.key(), self.sink.at(3), self.random.choice([SLOT, self.size()]))

    def step_batch_get_into(self):
        keys = [] if self.sometimes() else self.keys()
        sizes = [self.random.choice([SLOT, self.size()]) for _ in range(len(keys) + self.sometimes())]
        self.store.batch_get_into(keys, self.slots(keys), sizes)

    def step_batch_get_into_slices(self):
        keys, addresses, sizes = self.keys(), [], []
        for index, key in enumerate(keys):
            pieces = self.cut(max(1, self.store.get_size(key) - self.sometimes()))
            addresses.append([self.sink.at(index * SLOT + offset + gap) for gap, (offset, _) in enumerate(pieces)])
            sizes.append([length for _, length in pieces])
        self.store.batch_get_into_multi_buffers(keys, addresses, sizes)

    def step_get_into_ranges(self):
        keys = self.keys()
        pieces = [self.cut(self.size()) for _ in keys]
        self.store.get_into_ranges(
            [self.sink.at(0)],
            [keys],
            [[[index * SLOT + offset for offset, _ in row] for index, row in enumerate(pieces)]],
            [[[offset for offset, _ in row] for row in pieces]],
            [[[length for _, length in row] for row in pieces]],
        )

    def step_remove(self):
        self.store.remove(self.key(), self.sometimes(0.5))

    def step_batch_remove(self):
        self.store.batch_remove(self.keys(), self.sometimes(0.5))

    def step_remove_by_regex(self):
        pattern = self.random.choice(["^llama", "@1", "@1$", r"\d\d", "7b@[0é]", "a b|@0", "absent", "(", "[a"])
        self.store.remove_by_regex(pattern, self.sometimes(0.5))

    def step_remove_all(self):
        self.store.remove_all(self.sometimes(0.3))

    def step_replica_clear(self):
        self.store.batch_replica_clear(self.keys())

    def step_register(self):
        spare = Memory("spare", 64 * KiB)
        store, registered = self.store, []
        for _ in range(4):
            if registered and self.sometimes(0.4):
                store.unregister_buffer(spare.at(registered.pop(0)))
            offset = self.random.choice([0, 4 * KiB, 32 * KiB])
            if store.register_buffer(spare.at(offset), self.random.choice([0, 4 * KiB, 16 * KiB])) == 0:
                registered.append(offset)
        for offset in registered:
            store.unregister_buffer(spare.at(offset))

    def step_pass_a_wrong_type(self):
        self.random.choice(
            [
                lambda: self.store.put(1, b"value"),
                lambda: self.store.put("key", "text"),
                lambda: self.store.get(None),
                lambda: self.store.batch_is_exist("key"),
                lambda: self.store.get_into("key", "address", 1),
                lambda: self.store.remove_by_regex(1),
            ]
        )()

    def step_health_check(self):
        self.store.health_check()


class Groups(Pool):
    """Keys in groups, whose members share a lease."""

    def step_put(self):
        """Replaces a model's keys together, since the sides differ on a member that joins late."""
        model = self.key().partition("@")[0]
        keys, config = [key for key in KEYS if key.startswith(model)], self.config()
        config.group_ids = [self.random.choice(["", f"{model}-one", f"{model}-two"]) for _ in keys]
        self.store.batch_remove(keys, True)
        self.store.batch_put_from(keys, [self.somewhere() for _ in keys], [100] * len(keys), config)

    def step_ask(self):
        self.call("get", "is_exist")(self.key())

    def step_remove(self):
        self.store.batch_remove(self.keys(), self.sometimes(0.5))


class Sessions(Pool):
    """Values written and read in ranges."""

    def step_put(self):
        self.store.put(self.key(), self.value())

    def step_remove(self):
        self.store.batch_remove(self.keys(), True)

    def step_write(self):
        writer, keys = self.store, self.keys()
        sizes = [self.size() for _ in keys]
        writer.batch_put_session_start(keys, sizes, self.config())
        self._meddle(keys)
        pieces = [self.cut(size) for size in sizes]
        for row in pieces:
            self.random.shuffle(row)
        writer.batch_put_from_multi_buffer_ranges(
            keys,
            [[self.somewhere() for _ in row] for row in pieces],
            [[length for _, length in row] for row in pieces],
            [[offset for offset, _ in row] for row in pieces],
        )
        self._meddle(keys)
        (writer.batch_put_session_revoke if self.sometimes(0.3) else writer.batch_put_session_end)(keys)

    def _meddle(self, keys):
        """Uses keys that are being written."""
        key = self.random.choice(keys)
        match self.random.randrange(5):
            case 0:
                self.call("get", "is_exist", "get_size", "get_replica_desc")(key)
            case 1:
                self.store.batch_get_into(keys, self.slots(keys), [SLOT] * len(keys))
            case 2:
                self.store.remove(key, True)

    def step_start_twice(self):
        key, first, second = self.key(), self.store, self.store
        for store in first, second:
            store.batch_put_session_start([key], [100], self.config())
        for store in second, first:
            store.batch_put_session_revoke([key])

    def step_read(self):
        reader, keys = self.store, self.keys()
        reader.batch_get_session_start(keys)
        for _ in range(2):
            pieces = [self.cut(self.size()) for _ in keys]
            reader.batch_get_into_multi_buffer_ranges(
                keys,
                [[self.sink.at(index * SLOT + offset) for offset, _ in row] for index, row in enumerate(pieces)],
                [[length for _, length in row] for row in pieces],
                [[offset for offset, _ in row] for row in pieces],
            )
        reader.batch_get_session_end(keys)

    def step_use_no_session(self):
        keys = [self.key()]
        self.call("batch_put_session_end", "batch_put_session_revoke", "batch_get_session_end")(keys)
        ranges = self.call("batch_put_from_multi_buffer_ranges", "batch_get_into_multi_buffer_ranges")
        ranges(keys, [[self.sink.at(0)]], [[1]], [[0]])


class Tasks(Pool):
    """Copies and moves between segments. Mooncake's clients look for work once a second, so these plays are short."""

    length = 6

    def begin(self):
        super().begin()
        for key in KEYS[:3]:
            config = ReplicateConfig()
            config.preferred_segment = self.random.choice(self.segments)
            self.store.put(key, self.value(), config)

    def key(self):
        return self.random.choice(KEYS[:4])

    def segment(self):
        return "127.0.0.1:1" if self.sometimes() else self.random.choice(self.segments)

    def step_copy(self):
        key = self.key()
        self._finish(key, *self.store.create_copy_task(key, [self.segment()], seen_as=lambda made: made[1]))

    def step_move(self):
        key, source, target = self.key(), self.segment(), self.segment()
        self._finish(key, *self.store.create_move_task(key, source, target, seen_as=lambda made: made[1]))

    def _finish(self, key, task, code):
        store = self.store
        if code:
            store.query_task((1, 2))
            return
        wait_until(lambda: store.target.query_task(task)[0].status.name in ("SUCCESS", "FAILED"), "the task ends")
        named = tuple(Address(part, "task") for part in task)
        store.query_task(named, seen_as=lambda found: (found[0].type.name, found[0].status.name, found[1]))
        store.get_replica_desc(key)
        store.get(key)


class Segments(Pool):
    """Further segments. They are apart from the tasks, which in Mooncake cannot name a store that unmounted one."""

    length = 3

    def step_mount(self):
        store = self.store
        mounted = store.allocate_and_mount_segment(
            16 * MiB, seen_as=lambda made: {**made, "segment_ids": len(made["segment_ids"])}
        )
        ids = [Named(text, "segment") for text in mounted["segment_ids"]]
        key = self.key()
        store.put(key, self.value())
        store.get(key)
        store.remove(key, True)
        for _ in range(2):
            store.unmount_and_free_segment(ids, seen_as=bool)
