"""SGLang's own server, with stand-ins for what its hierarchical cache asks of a GPU.

SGLang's child processes import this file again, so they get the stand-ins too.
"""

import runpy

import torch


class Event:
    """Work on a CPU is done when its call returns, so there is never anything to wait for."""

    def __init__(self, **_):
        pass

    def query(self):
        return True

    def elapsed_time(self, _):
        return 0.0

    def record(self, *_):
        pass

    wait = synchronize = record


def pages(indices, page_size):
    return indices[::page_size] // page_size


def copy_to_host(src_ptrs, dst_ptrs, src_indices, dst_indices, page_size):
    """The sources are every layer's keys and then every layer's values. The host has them by page, then by layer."""
    layers = len(src_ptrs) // len(dst_ptrs)
    for number, source in enumerate(src_ptrs):
        host = dst_ptrs[number // layers]
        host[pages(dst_indices, page_size), number % layers] = source[src_indices].view(-1, *host.shape[2:])


def copy_from_host(src_ptrs, dst_ptrs, src_indices, dst_indices, layer_id, page_size):
    for host, sink in zip(src_ptrs, dst_ptrs, strict=True):
        sink[dst_indices] = host[pages(src_indices, page_size), layer_id].view(-1, *sink.shape[1:])


def install():
    torch.cpu.Event = Event
    from sglang.srt.mem_cache.pool_host import common, mha

    # Memory is pinned only so that a GPU can reach it.
    common._cuda_host_register = lambda *_: None
    mha.transfer_kv_all_layer_direct_lf_pf = copy_to_host
    mha.transfer_kv_per_layer_direct_pf_lf = copy_from_host


install()
if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
