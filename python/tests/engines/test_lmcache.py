"""LMCache's connector for mooncakestore:// URLs, its lookup client, and its channel between peers."""

import asyncio

import pytest
import torch
from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.lookup_client.mooncake_lookup_client import MooncakeLookupClient
from lmcache.inprocess.v1.metadata import LMCacheMetadata
from lmcache.inprocess.v1.storage_backend.connector import CreateConnector
from lmcache.inprocess.v1.storage_backend.local_cpu_backend import LocalCPUBackend
from lmcache.inprocess.v1.token_database import ChunkedTokenDatabase
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.transfer_channel.impl.mooncake_te_impl import MooncakeTeTransferChannelContext
from lmcache.v1.memory_management import MemoryFormat

from support import PATIENCE, KiB, MiB, reserve_port, wait_until

CHUNK = 256
METADATA = LMCacheMetadata("model", 1, 1, 0, 0, torch.bfloat16, kv_shape=(4, 2, CHUNK, 2, 64), chunk_size=CHUNK)
# The last chunk is a partial one.
TOKENS = list(range(3 * CHUNK + 100))


@pytest.fixture
def run():
    loop = asyncio.new_event_loop()
    yield loop.run_until_complete
    loop.close()


class Instance:
    def __init__(self, master, loop, **extra_config):
        self.config = LMCacheEngineConfig.from_defaults(
            chunk_size=CHUNK,
            max_local_cpu_size=0.02,
            save_unfull_chunk=True,
            remote_url=f"mooncakestore://{master.address}/",
            extra_config={
                "local_hostname": "127.0.0.1",
                "metadata_server": "P2PHANDSHAKE",
                "master_server_address": master.address,
                "global_segment_size": 0,
                "transfer_timeout": PATIENCE,
                **extra_config,
            },
        )
        self.memory = LocalCPUBackend(self.config, METADATA)
        self.connector = CreateConnector(self.config.remote_url, loop, self.memory, self.config, METADATA)
        self.chunks = list(ChunkedTokenDatabase(self.config, METADATA).process_tokens(TOKENS))
        self.keys = [key for _, _, key in self.chunks]

    def compute(self, scramble):
        objects = [
            self.memory.allocate(METADATA.get_shapes(end - start), METADATA.get_dtypes(), MemoryFormat.KV_2LTD)
            for start, end, _ in self.chunks
        ]
        for chunk in objects:
            scramble(chunk.tensor)
        return objects


@pytest.fixture
def instances(master, run):
    made = []

    def make(**extra_config):
        made.append(Instance(master, run.__self__, **extra_config))
        return made[-1]

    yield make
    for instance in made:
        run(instance.connector.close())


def check_that_chunks_are_shared(writer, reader, run, scramble):
    keys, objects = writer.keys, writer.compute(scramble)
    expected = [chunk.tensor.view(torch.uint8).clone() for chunk in objects]
    assert not run(reader.connector.exists(keys[0]))
    assert run(reader.connector.batched_get(keys)) == [None] * 4
    run(writer.connector.put(keys[0], objects[0]))
    assert run(reader.connector.batched_async_contains("lookup", keys)) == 1
    run(writer.connector.batched_put(keys[1:], objects[1:]))
    assert run(reader.connector.batched_async_contains("lookup", keys)) == 4
    for chunk, wanted in zip(run(reader.connector.batched_get(keys)), expected, strict=True):
        assert torch.equal(chunk.tensor.view(torch.uint8), wanted)


@pytest.mark.parametrize("save_chunk_meta", [False, True])
def test_chunks_pass_through_a_holder(instances, holder, run, scramble, save_chunk_meta):
    writer, reader = (instances(save_chunk_meta=save_chunk_meta) for _ in range(2))
    check_that_chunks_are_shared(writer, reader, run, scramble)


def test_chunks_stay_in_the_writers_segment(instances, stores, run, scramble):
    settings = {"save_chunk_meta": False, "mooncake_global_segment_size": "32MB", "mooncake_prefer_local_alloc": True}
    writer, reader = instances(**settings), instances(**settings)
    check_that_chunks_are_shared(writer, reader, run, scramble)
    run(writer.connector.close())
    assert stores(segment=0).batch_is_exist([key.to_string() for key in writer.keys]) == [0] * 4


def test_lookup_client(instances, holder, master, run, scramble):
    writer = instances()
    client = MooncakeLookupClient(writer.config, METADATA, master.address)
    assert client.lookup(TOKENS) == 0
    run(writer.connector.batched_put(writer.keys[:2], writer.compute(scramble)[:2]))
    assert client.lookup(TOKENS) == 2 * CHUNK
    client.store.close()


def test_transfer_channel(scramble):
    memories = scramble(torch.empty(MiB, dtype=torch.uint8)), torch.zeros(MiB, dtype=torch.uint8)
    with reserve_port() as one, reserve_port() as other:
        urls = [f"127.0.0.1:{port.getsockname()[1]}" for port in (one, other)]
        far, near = (
            MooncakeTeTransferChannelContext(L1MemoryDesc(memory.data_ptr(), MiB, 4 * KiB), url, url)
            for memory, url in zip(memories, urls, strict=True)
        )
    client = near.get_transfer_channel_client(urls[0])
    halves = [(0, MiB // 2), (MiB // 2, MiB // 2)]
    task = client.submit_read(near.get_transfer_channel_address(halves), far.get_transfer_channel_address(halves[::-1]))
    results = []
    wait_until(lambda: results.append(client.query_read_status(task)) or results[-1].finished, "the read ends")
    assert results[-1].succeeded_mask == [True, True]
    assert torch.equal(memories[1], memories[0].roll(MiB // 2))
    near.close()
    far.close()
