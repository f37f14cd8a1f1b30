"""One process prefills a prompt and stores its KV cache; another loads it and generates the same tokens.

    pip install . torch transformers
    python examples/python/share_kv_cache.py

The first process holds the pool here. With `--master`, both join a pool that is already running.
"""

import argparse
import hashlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from mooncake import Store

# Tokens to a value. Prompts that start alike share their leading blocks.
BLOCK = 64

LOG = "".join(f"On day {day} the ship sailed {day * 37 % 90 + 10} miles.\n" for day in range(1, 61))
PROMPT = f"The log of a voyage:\n{LOG}In short, the voyage"


class Model:
    def __init__(self, name: str) -> None:
        self.name = name
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.prompt = self.tokenizer(PROMPT, return_tensors="pt").input_ids
        # Generation needs one token that is not in the cache.
        self.blocks = (self.prompt.shape[1] - 1) // BLOCK
        # A first pass shows the cache's shape, and keeps start-up costs out of the times.
        layers = self.prefill(1).layers
        self.block_shape = (len(layers), 2, *layers[0].keys.shape)

    def keys(self) -> list[str]:
        """A block's contents depend on every token before it, so its key hashes them all."""
        ends = range(BLOCK, self.blocks * BLOCK + 1, BLOCK)
        return [f"{self.name}@{hashlib.sha256(self.prompt[0, :end].numpy()).hexdigest()}" for end in ends]

    @torch.no_grad()
    def prefill(self, blocks: int) -> DynamicCache:
        cache = DynamicCache()
        self.network(self.prompt[:, : blocks * BLOCK], past_key_values=cache, logits_to_keep=1)
        return cache

    def generate(self, cache: DynamicCache) -> list[int]:
        mask = torch.ones_like(self.prompt)
        tokens = self.network.generate(
            self.prompt, attention_mask=mask, past_key_values=cache, max_new_tokens=24, do_sample=False
        )
        return tokens[0, self.prompt.shape[1] :].tolist()


def save(store: Store, model: Model, cache: DynamicCache) -> None:
    whole = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])
    store.put_many(dict(zip(model.keys(), whole.split(BLOCK, dim=-2), strict=True)))


def load(store: Store, model: Model) -> DynamicCache:
    """Returns the cache of the prompt's leading blocks that the store has. Generation computes the rest."""
    keys = model.keys()
    blocks = {key: torch.empty(model.block_shape) for key in keys[: store.count_leading(keys)]}
    sizes = store.get_many_into(blocks)
    cache = DynamicCache()
    # A block can go between the lookup and the read.
    if found := list(blocks.values())[: [*sizes, None].index(None)]:
        for index, layer in enumerate(torch.cat(found, dim=-2)):
            cache.update(layer[0], layer[1], index)
    return cache


def second_process(name: str, master: str) -> tuple[int, float, list[int]]:
    model = Model(name)
    with Store(master) as store:
        start = time.perf_counter()
        cache = load(store, model)
        seconds = time.perf_counter() - start
    return cache.get_seq_length(), seconds, model.generate(cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--master", help="host:port of a running master")
    options = parser.parse_args()

    model = Model(options.model)
    with Store(options.master) if options.master else Store.local("512MB") as store:
        start = time.perf_counter()
        cache = model.prefill(model.blocks)
        prefill_seconds = time.perf_counter() - start
        save(store, model, cache)
        stored = cache.get_seq_length()
        tokens = model.generate(cache)
        print(f"First process:  prefilled {stored} tokens in {prefill_seconds:.3f} s")
        print(f"  {model.tokenizer.decode(tokens)!r}")

        # A forked child could not use the store.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            loaded, load_seconds, other_tokens = other.submit(second_process, options.model, store.master).result()
    print(f"Second process: loaded {loaded} tokens in {load_seconds:.3f} s")
    print(f"  {model.tokenizer.decode(other_tokens)!r}")
    if loaded != stored:
        sys.exit("The pool did not keep the whole cache; give it more memory.")
    if other_tokens != tokens:
        sys.exit("The two processes generated different tokens.")
    print(f"The same {len(tokens)} tokens, and {prefill_seconds - load_seconds:.3f} s saved.")


if __name__ == "__main__":
    main()
