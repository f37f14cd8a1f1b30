"""Random calls of the tensor methods. They keep clear of the cases in differences.py."""

import math
import os

import torch
from store_plays import KEYS, SLOT, Pool

DTYPES = [
    *(torch.float16, torch.float32, torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64),
]


class Tensors(Pool):
    length = 100

    def __init__(self, master, record):
        super().__init__(master, record)
        os.chdir(master.log.parent)

    def end(self):
        self.stores[0].batch_get_tensor(KEYS)
        self.stores[0].remove_all(True)

    def tensor(self, shapes=((1,), (5,), (4, 6), (2, 4, 3), (0, 3), (1,) * 9)):
        shape, dtype = self.random.choice(shapes), self.random.choice(DTYPES)
        data = list(self.random.randbytes(8 + math.prod(shape) * dtype.itemsize))
        tensor = torch.tensor(data, dtype=torch.uint8)[8:].view(dtype).reshape(shape)
        return tensor.transpose(0, 1) if len(shape) > 1 and self.sometimes(0.3) else tensor

    def step_put(self):
        self.call("put_tensor", "upsert_tensor")(self.key(), "text" if self.sometimes() else self.tensor())

    def step_publish(self):
        self.call("pub_tensor", "upsert_pub_tensor")(self.key(), self.tensor(), self.config())

    def step_batch_put(self):
        keys = self.keys()
        tensors = [self.tensor() for _ in range(len(keys) + self.sometimes())]
        if self.sometimes(0.5):
            self.call("batch_put_tensor", "batch_upsert_tensor")(keys, tensors)
        else:
            self.call("batch_pub_tensor", "batch_upsert_pub_tensor")(keys, tensors, self.config())

    def step_put_bytes(self):
        self.store.put(self.key(), self.value())

    def step_get(self):
        self.call("get_tensor", "get_size")(self.key())

    def step_batch_get(self):
        self.store.batch_get_tensor(self.keys())

    def step_get_into(self):
        keys = self.keys()
        self.store.get_tensor_into(keys[0], self.sink.at(0), self.random.choice([100, SLOT]))
        self.store.batch_get_tensor_into(keys, self.slots(keys), [SLOT] * len(keys))

    def step_copy_through_a_buffer(self):
        size = self.store.get_into(self.key(), self.sink.at(0), SLOT)
        if size > 0 and self.sometimes(0.5):
            self.call("put_tensor_from", "upsert_tensor_from")(self.key(), self.sink.at(0), size)
        elif size > 0:
            self.call("batch_put_tensor_from", "batch_upsert_tensor_from")([self.key()], [self.sink.at(0)], [size])

    def step_put_shards(self):
        tensor = self.tensor([(4, 6), (8, 2, 2)])
        options = {"tp_size": self.random.choice([1, 2]), "split_dim": self.random.randrange(2)}
        if self.sometimes(0.5):
            self.store.put_tensor_with_tp(self.key(), tensor, **options)
        else:
            self.store.batch_put_tensor_with_tp([self.key()], [tensor], **options)

    def step_get_shards(self):
        size = self.random.choice([1, 2])
        options = {"tp_rank": self.random.randrange(size), "tp_size": size}
        self.store.get_tensor_with_tp(self.key(), **options)
        self.store.batch_get_tensor_with_tp(self.keys(), **options)

    def step_pass_through_a_file(self):
        if self.store.save_tensor_to_safetensor(self.key(), "saved.safetensors") == 0:
            self.store.load_tensor_from_safetensor(self.key(), "saved.safetensors")

    def step_remove(self):
        self.store.batch_remove(self.keys(), True)
