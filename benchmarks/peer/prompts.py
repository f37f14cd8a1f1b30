"""One side's run of vLLM on one path: `prompts.py PATH RESULT_FILE OPTIONS_AS_JSON`.

first_token.py runs this with each side's Python, in an empty folder. Nothing here knows which side it is.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import cluster
from cluster import require
from workload import GiB, loopback_bytes, timed

# vLLM and PyTorch are imported by name, so that the type checker and first_token.py work without them.
Engine = Any

# The tokens that end every prompt. They are fewer than a block, so vLLM always computes them.
TAIL = list(range(100, 108))
SAVE_LIMIT_SECONDS = 120
LOADS: list[float] = []


class Model(NamedTuple):
    """A Llama, by the names that its config.json has."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int

    @property
    def kv_bytes(self) -> int:
        """The cache of one token: a key and a value for each layer and head, in numbers of two bytes."""
        head_size = self.hidden_size // self.num_attention_heads
        return 2 * self.num_hidden_layers * self.num_key_value_heads * head_size * 2


MODELS = {"8b": Model(4096, 14336, 32, 32, 8), "tiny": Model(256, 512, 4, 4, 2)}


class Options(NamedTuple):
    model: str
    lengths: list[int]
    rounds: int
    vllm: dict[str, Any]

    @property
    def stored_bytes(self) -> int:
        """What a run puts, with the round that warms up."""
        return (self.rounds + 1) * sum(self.lengths) * MODELS[self.model].kv_bytes


class Reply(NamedTuple):
    milliseconds: float
    cached_tokens: int
    # The log probabilities of the five likeliest first tokens.
    answer: dict[int, float]


def seed_weights(_loader: object, model: Any, _config: object) -> None:
    """Replaces vLLM's dummy weights, which are so small that the answer hardly depends on the prompt."""
    importlib.import_module("torch").manual_seed(0)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.data.normal_(0, 0.02)
        else:
            weight.data.fill_(1)


def start_store(stack: contextlib.ExitStack, path: str, size: int) -> None:
    """Starts a pool, and tells vLLM's connector of it."""
    address = stack.enter_context(cluster.master())
    if path == "own":
        # Mooncake pins its segment for the GPU only if this allows it. This project always does.
        os.environ["MC_STORE_PIN_MEMORY_MAX_BYTES"] = str(size)
    else:
        stack.enter_context(cluster.holder(address, size))
    config = {
        "master_server_address": address,
        "metadata_server": "P2PHANDSHAKE",
        "protocol": "tcp",
        "mode": "embedded" if path == "own" else "standalone-store",
        "global_segment_size": size if path == "own" else 0,
        "local_buffer_size": "64MB",
    }
    Path("store.json").write_text(json.dumps(config))
    os.environ["MOONCAKE_CONFIG_PATH"] = os.path.abspath("store.json")


def time_loads() -> None:
    """Has the connector's store add the milliseconds of each load to LOADS."""
    module: Any = importlib.import_module("mooncake.store")
    load = module.MooncakeDistributedStore.batch_get_into_multi_buffers

    def timed_load(*arguments: object) -> list[int]:
        seconds, sizes = timed(load, *arguments)
        LOADS.append(seconds * 1e3)
        return sizes

    module.MooncakeDistributedStore = type(
        "TimedStore", (module.MooncakeDistributedStore,), {"batch_get_into_multi_buffers": timed_load}
    )


def start_engine(options: Options, with_store: bool) -> Engine:
    os.environ.update(
        VLLM_NO_USAGE_STATS="1",
        DO_NOT_TRACK="1",
        HF_HUB_OFFLINE="1",
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        # The engine stays in this process, where seed_weights and erase_cache can reach it.
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        # That sampler would compile kernels at the start, and greedy sampling has no use for it.
        VLLM_USE_FLASHINFER_SAMPLER="0",
    )
    loader = importlib.import_module("vllm.model_executor.model_loader.dummy_loader")
    loader.DummyModelLoader.load_weights = seed_weights
    config = MODELS[options.model]._asdict() | {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 32000,
        "dtype": "bfloat16",
        "max_position_embeddings": 131072,
        "rope_theta": 5e5,
    }
    Path("config.json").write_text(json.dumps(config))
    arguments = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "max_model_len": max(options.lengths) + 256,
        "max_num_seqs": 4,
        "enforce_eager": True,
        "gpu_memory_utilization": 0.6,
    }
    if with_store:
        time_loads()
        # With "recompute", a load that failed would pass for a slow one.
        arguments["kv_transfer_config"] = importlib.import_module("vllm.config").KVTransferConfig(
            kv_connector="MooncakeStoreConnector", kv_role="kv_both", kv_load_failure_policy="fail"
        )
    return importlib.import_module("vllm").LLM(os.getcwd(), **arguments | options.vllm)


def ask(engine: Engine, tokens: list[int]) -> Reply:
    sampling = importlib.import_module("vllm").SamplingParams(max_tokens=1, temperature=0, logprobs=5, detokenize=False)
    start = time.perf_counter()
    [reply] = engine.generate({"prompt_token_ids": tokens}, sampling, use_tqdm=False)
    milliseconds = (time.perf_counter() - start) * 1e3
    [output] = reply.outputs
    require(bool(output.logprobs), f"vLLM gave no token; the request ended with {output.finish_reason!r}")
    return Reply(milliseconds, reply.num_cached_tokens, {token: p.logprob for token, p in output.logprobs[0].items()})


def erase_cache(worker: Any) -> None:
    """Zeroes vLLM's KV cache. Otherwise a load that wrote nothing might find the right bytes still in its blocks."""
    torch = importlib.import_module("torch")
    require(bool(worker.model_runner.kv_caches), "this vLLM keeps its KV cache elsewhere")
    with torch.inference_mode():
        for layer in worker.model_runner.kv_caches:
            layer.zero_()
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def forget(engine: Engine) -> None:
    """Empties vLLM's own cache, and leaves the store as it is."""
    deadline = time.monotonic() + SAVE_LIMIT_SECONDS
    # vLLM holds a prompt's blocks until the store has them, and notices that only while it works on a request.
    while not engine.reset_prefix_cache():
        require(time.monotonic() < deadline, f"the store did not take a prompt within {SAVE_LIMIT_SECONDS} s")
        time.sleep(0.1)
        ask(engine, TAIL)
    engine.collective_rpc(erase_cache)


def try_prompt(engine: Engine, prefix: list[int], with_store: bool) -> dict[str, Reply]:
    """Asks one prompt when it is new, when it is in vLLM's cache, and when it is only in the store."""
    replies = {"new": ask(engine, prefix + TAIL), "cached": ask(engine, prefix + TAIL)}
    forget(engine)
    if with_store:
        replies["stored"] = ask(engine, prefix + TAIL)
        forget(engine)
    for case, reply in replies.items():
        wanted = 0 if case == "new" else len(prefix)
        require(reply.cached_tokens == wanted, f"a {case} prompt reused {reply.cached_tokens} tokens, not {wanted}")
    if with_store:
        # A computed answer may differ in rounding from one after any hit, so two hits are compared.
        stored, cached = replies["stored"].answer, replies["cached"].answer
        require(stored == cached, f"the answer from the store is {stored}, and from vLLM's own cache {cached}")
    return replies


def measure(engine: Engine, options: Options, with_store: bool) -> dict[str, list[list[float]]]:
    """Returns milliseconds by case, then by length, then by round."""
    times: dict[str, list[list[float]]] = {}
    answers = []
    for turn in range(options.rounds + 1):
        for column, length in enumerate(options.lengths):
            prefix = random.Random(f"{length} {turn}").choices(range(1000, 30000), k=length)
            LOADS.clear()
            replies = try_prompt(engine, prefix, with_store)
            require(replies["cached"].answer not in answers, "two prompts have one answer, so answers prove nothing")
            answers.append(replies["cached"].answer)
            # The first round warms up.
            if turn > 0:
                took = {case: reply.milliseconds for case, reply in replies.items()} | {"loading": sum(LOADS)}
                for case, milliseconds in took.items():
                    times.setdefault(case, [[] for _ in options.lengths])[column].append(milliseconds)
    return times


def pinned_copy(size: int) -> float:
    """Returns the milliseconds that one copy from pinned memory to the GPU takes at best."""
    torch = importlib.import_module("torch")
    host = torch.zeros(size, dtype=torch.uint8, pin_memory=True)
    device, times = host.cuda(), []
    for _ in range(3):
        start = time.perf_counter()
        device.copy_(host)
        times.append((time.perf_counter() - start) * 1e3)
    return min(times)


def run(path: str, options: Options) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        if with_store := path != "none":
            # The room to spare keeps both masters from evicting.
            start_store(stack, path, (options.stored_bytes * 5 // 4 // GiB + 1) * GiB)
        engine = start_engine(options, with_store)
        before = loopback_bytes()
        times = measure(engine, options, with_store)
        require(
            path != "tcp" or loopback_bytes() - before >= 2 * options.stored_bytes,
            "MC_FORCE_TCP is set, yet data went around the socket",
        )
    torch, vllm = importlib.import_module("torch"), importlib.import_module("vllm")
    if not with_store and torch.cuda.is_available():
        copies = [pinned_copy(length * MODELS[options.model].kv_bytes) for length in options.lengths]
        times["floor"] = [[hit + copy for hit in hits] for hits, copy in zip(times["cached"], copies, strict=True)]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    return {"engine": f"vLLM {vllm.__version__} with PyTorch {torch.__version__} on {device}", "milliseconds": times}


if __name__ == "__main__":
    _, what, result, given = sys.argv
    Path(result).write_text(json.dumps(run(what, Options(*json.loads(given)))))
    # The connector's threads are still running, and a normal exit would tear the store down under them.
    os._exit(0)
