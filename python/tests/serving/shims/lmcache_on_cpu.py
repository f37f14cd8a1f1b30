"""LMCache's connector for vLLM, with a stand-in for the GPU kernels that copy between vLLM's blocks and its chunks."""

import torch
from lmcache.inprocess.v1 import gpu_connector
from lmcache.integration.vllm.lmcache_connector_v1 import LMCacheConnectorV1Dynamic

__all__ = ["LMCacheConnectorV1Dynamic"]


class BlockCopier(gpu_connector.GPUConnectorInterface):
    """Copies whole blocks as they are, so it needs to know nothing of how vLLM lays out a block."""

    def __init__(self, config, metadata, *_, **__):
        self.metadata = metadata

    def get_shape(self, num_tokens):
        return self.metadata.get_shapes(num_tokens)[0]

    def from_gpu(self, chunk, start, end, **where):
        for block, part in pair_up(chunk, start, end, **where):
            part.copy_(block)

    def to_gpu(self, chunk, start, end, **where):
        for block, part in pair_up(chunk, start, end, **where):
            block.copy_(part)

    def batched_from_gpu(self, chunks, starts, ends, **where):
        for span in zip(chunks, starts, ends, strict=True):
            self.from_gpu(*span, **where)

    def batched_to_gpu(self, chunks, starts, ends, **where):
        for span in zip(chunks, starts, ends, strict=True):
            self.to_gpu(*span, **where)


def pair_up(chunk, start, end, kvcaches, slot_mapping, **_):
    """Pairs each layer's blocks for the tokens from start to end with equal parts of the chunk."""
    tokens_in_block = kvcaches[0][0].numel() * len(kvcaches) * (end - start) // chunk.tensor.numel()
    numbers = torch.unique_consecutive(slot_mapping[start:end] // tokens_in_block).tolist()
    blocks = [layer[number] for layer in kvcaches for number in numbers]
    return zip(blocks, chunk.tensor.view(len(blocks), *blocks[0].shape), strict=True)


gpu_connector.CreateGPUConnector = BlockCopier
