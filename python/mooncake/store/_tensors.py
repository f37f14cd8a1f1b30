"""Torch tensors, each stored as a header and its items."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from operator import index
from typing import Any, TypeAlias

from .. import _convert, _tensor
from .._abi import COPYING, INVALID, REPLACE, SKIP_EMPTY
from .._config import ReplicateConfig
from .._convert import Key, RejectedError, encode
from .._tensor import Memory, Tensor
from ._reads import Reads
from ._writes import Writes

FILE_NOT_FOUND = -1100

Path: TypeAlias = str | os.PathLike[str]
# Gives the slices of a value, or a code.
Encoder: TypeAlias = Callable[[], list[Memory] | int]


class Tensors(Reads, Writes):
    # Writes take tensors in host or GPU memory. The pub forms take a config.

    def put_tensor(self, key: Key, tensor: Tensor) -> int:
        return self._put_tensors([key], [tensor], None, 0)[0]

    def upsert_tensor(self, key: Key, tensor: Tensor) -> int:
        return self._put_tensors([key], [tensor], None, REPLACE)[0]

    def pub_tensor(self, key: Key, tensor: Tensor, config: ReplicateConfig | None = None) -> int:
        return self._put_tensors([key], [tensor], config, 0)[0]

    def upsert_pub_tensor(self, key: Key, tensor: Tensor, config: ReplicateConfig | None = None) -> int:
        return self._put_tensors([key], [tensor], config, REPLACE)[0]

    def batch_put_tensor(self, keys: Sequence[Key], tensors_list: Sequence[Tensor]) -> list[int]:
        return self._put_tensors(keys, tensors_list, None, 0)

    def batch_upsert_tensor(self, keys: Sequence[Key], tensors_list: Sequence[Tensor]) -> list[int]:
        return self._put_tensors(keys, tensors_list, None, REPLACE)

    def batch_pub_tensor(
        self, keys: Sequence[Key], tensors_list: Sequence[Tensor], config: ReplicateConfig | None = None
    ) -> list[int]:
        return self._put_tensors(keys, tensors_list, config, 0)

    def batch_upsert_pub_tensor(
        self, keys: Sequence[Key], tensors_list: Sequence[Tensor], config: ReplicateConfig | None = None
    ) -> list[int]:
        return self._put_tensors(keys, tensors_list, config, REPLACE)

    # These take a buffer that holds exactly a header and its items.

    def put_tensor_from(self, key: Key, buffer_ptr: int, size: int) -> int:
        return self._put_tensors_from([key], [buffer_ptr], [size], 0)[0]

    def upsert_tensor_from(self, key: Key, buffer_ptr: int, size: int) -> int:
        return self._put_tensors_from([key], [buffer_ptr], [size], REPLACE)[0]

    def batch_put_tensor_from(self, keys: Sequence[Key], buffer_ptrs: Sequence[int], sizes: Sequence[int]) -> list[int]:
        return self._put_tensors_from(keys, buffer_ptrs, sizes, 0)

    def batch_upsert_tensor_from(
        self, keys: Sequence[Key], buffer_ptrs: Sequence[int], sizes: Sequence[int]
    ) -> list[int]:
        return self._put_tensors_from(keys, buffer_ptrs, sizes, REPLACE)

    # Reads give None for a miss or any failure.

    def get_tensor(self, key: Key) -> Tensor | None:
        return self.batch_get_tensor([key])[0]

    def batch_get_tensor(self, keys: Sequence[Key]) -> list[Tensor | None]:
        """Gives tensors in host memory."""
        values: list[Any] = [None] * len(keys)
        self._read_new(keys, values, bytearray, COPYING)
        for i, value in enumerate(values):
            described = value and _tensor.decode(self._handle, _convert.address(value), len(value))
            values[i] = _tensor.as_torch(described, value) if described else None
        return values

    def get_tensor_into(self, key: Key, buffer_ptr: int, size: int) -> Tensor | None:
        """Gives a view of the buffer, which needs room for the header too and may be GPU memory."""
        return self._view(buffer_ptr, self.get_into(key, buffer_ptr, size))

    def batch_get_tensor_into(
        self, keys: Sequence[Key], buffer_ptrs: Sequence[int], sizes: Sequence[int]
    ) -> list[Tensor | None]:
        """If the lists differ in length it gives -600 for each key, as Mooncake does."""
        read = self.batch_get_into(keys, buffer_ptrs, sizes)
        return list(map(self._view, buffer_ptrs, read) if len(keys) == len(buffer_ptrs) == len(sizes) else read)

    # Tensor parallelism: shard r of a key is stored as <key>_tp_<r>.

    def put_tensor_with_tp(
        self, key: Key, tensor: Tensor, tp_rank: int = 0, tp_size: int = 1, split_dim: int = 0
    ) -> int:
        """Splits the tensor evenly and stores every shard, whatever `tp_rank` is."""
        return self.batch_put_tensor_with_tp([key], [tensor], tp_rank, tp_size, split_dim)[0]

    def batch_put_tensor_with_tp(
        self,
        base_keys: Sequence[Key],
        tensors_list: Sequence[Tensor],
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> list[int]:
        if index(tp_size) <= 1 or len(base_keys) != len(tensors_list):
            return self.batch_put_tensor(base_keys, tensors_list)
        if tp_size >= 2**31:
            return [self._reject("put", f"tp_size is {tp_size}; give the number of ranks")] * len(base_keys)
        by_rank = [_shard_keys(base_keys, rank) for rank in range(tp_size)]
        encoders = [
            partial(self._encode_shard, tensor, tp_size, rank, index(split_dim))
            for rank in range(tp_size)
            for tensor in tensors_list
        ]
        codes = self._put_encoded([key for keys in by_rank for key in keys], encoders, None, 0, COPYING)
        return [next(filter(None, codes[i :: len(base_keys)]), 0) for i in range(len(base_keys))]

    def get_tensor_with_tp(self, key: Key, tp_rank: int = 0, tp_size: int = 1, split_dim: int = 0) -> Tensor | None:
        return self.batch_get_tensor_with_tp([key], tp_rank, tp_size)[0]

    def batch_get_tensor_with_tp(
        self, base_keys: Sequence[Key], tp_rank: int = 0, tp_size: int = 1
    ) -> list[Tensor | None]:
        return self.batch_get_tensor(_shard_keys(base_keys, index(tp_rank)) if index(tp_size) > 1 else base_keys)

    # Files. These need the package safetensors.

    def save_tensor_to_safetensor(self, key: str, file_name: Path | None = None) -> int:
        """Writes a file with that one tensor. Its name defaults to the key."""
        tensor = self.get_tensor(key)
        if tensor is None:
            return FILE_NOT_FOUND
        path = os.fspath(key if file_name is None else file_name)
        try:
            import_module("safetensors.torch").save_file({key: tensor}, path)
        except (OSError, import_module("safetensors").SafetensorError) as error:
            return self._reject("save", f"cannot write {path}: {error}; give a path in a folder that is writable")
        return 0

    def load_tensor_from_safetensor(self, key: str | None = None, file_name: Path | None = None) -> Tensor | None:
        """Stores and gives the file's tensor of that name, or else its first. The key defaults to the file's name."""
        if file_name is None:
            raise TypeError("load_tensor_from_safetensor needs a file_name")
        path, safetensors = os.fspath(file_name), import_module("safetensors")
        key = path if key is None else key
        try:
            with safetensors.safe_open(path, "pt") as file:
                if not (names := file.keys()):
                    raise RejectedError("it holds no tensor")
                tensor = file.get_tensor(key if key in names else names[0])
        except (OSError, RejectedError, safetensors.SafetensorError) as error:
            self._reject("load", f"cannot read {path}: {error}; give the path of a safetensors file")
            return None
        return None if self.put_tensor(key, tensor) else tensor

    def _view(self, address: int, size: int) -> Tensor | None:
        described = size > 0 and _tensor.decode(self._handle, address, size)
        return _tensor.as_torch(described, _tensor.at(described, address, size)) if described else None

    def _encode(self, tensor: Tensor) -> list[Memory] | int:
        return _tensor.encode(self._handle, _checked(tensor))

    def _encode_shard(self, tensor: Tensor, shards: int, rank: int, dim: int) -> list[Memory] | int:
        if not 0 <= dim < _checked(tensor).dim() or tensor.shape[dim] % shards:
            raise RejectedError(
                f"a tensor of shape {list(tensor.shape)} does not split into {shards} equal shards along "
                f"dimension {dim}; check tp_size and split_dim"
            )
        length = tensor.shape[dim] // shards
        return _tensor.encode(self._handle, tensor.narrow(dim, rank * length, length), (shards, rank, dim))

    def _encode_buffer(self, address: int, size: int) -> list[Memory] | int:
        return [Memory(address, size)] if _tensor.decode(self._handle, address, size) else INVALID

    def _put_tensors(
        self, keys: Sequence[Key], tensors: Sequence[Tensor], config: ReplicateConfig | None, flags: int
    ) -> list[int]:
        return self._put_encoded(keys, [partial(self._encode, tensor) for tensor in tensors], config, flags, COPYING)

    def _put_tensors_from(
        self, keys: Sequence[Key], addresses: Sequence[int], sizes: Sequence[int], flags: int
    ) -> list[int]:
        try:
            _convert.slices(len(keys), addresses, sizes)
        except RejectedError as error:
            return [self._reject("put", error)] * len(keys)
        encoders = [partial(self._encode_buffer, *buffer) for buffer in zip(addresses, sizes, strict=True)]
        return self._put_encoded(keys, encoders, None, flags, 0)

    def _put_encoded(
        self, keys: Sequence[Key], encoders: Sequence[Encoder], config: ReplicateConfig | None, flags: int, mode: int
    ) -> list[int]:
        if len(keys) != len(encoders):
            reason = f"{len(keys)} keys came with {len(encoders)} tensors; pass lists of one length"
            return [self._reject("put", reason)] * len(keys)
        outcomes: list[list[Memory] | int] = []
        for encoder in encoders:
            try:
                outcomes.append(encoder())
            except RejectedError as error:
                outcomes.append(self._reject("put", error))
        refusals = [outcome for outcome in outcomes if isinstance(outcome, int)]
        if len(refusals) == len(keys):
            return refusals
        # A refused tensor goes along as an empty value, so that the keys stay in step with their group ids.
        values = [[] if isinstance(outcome, int) else outcome for outcome in outcomes]
        codes = self._put(keys, lambda: _tensor.slices(values), config, flags, mode | SKIP_EMPTY)
        return [outcome if isinstance(outcome, int) else code for outcome, code in zip(outcomes, codes, strict=True)]


def _checked(tensor: Tensor) -> Tensor:
    if not _tensor.is_torch(tensor):
        raise RejectedError(f"a {type(tensor).__name__} is not a torch tensor; convert it, or store its bytes with put")
    return tensor


def _shard_keys(keys: Sequence[Key], rank: int) -> list[Key]:
    return [encode(key) + b"_tp_%d" % rank for key in _convert.listed(keys)]
