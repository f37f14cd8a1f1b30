"""The benchmark of the first token gives no figure unless the store supplied the prefix. A stand-in plays vLLM."""

import importlib
import sys
from types import SimpleNamespace

import pytest

from support import ROOT


class Engine:
    """Answers with a hash of the prefix that it holds, and has at most one fault."""

    def __init__(self, fault):
        self.fault, self.cache, self.store, self.blocks = fault, set(), set(), None

    def generate(self, prompt, *_, **__):
        # The benchmark ends every prompt with eight tokens that are never cached.
        prefix = tuple(prompt["prompt_token_ids"][:-8])
        stored = prefix in self.store and self.fault != "the store misses"
        reused = len(prefix) if stored or prefix in self.cache else 0
        if not (stored and self.fault == "a load writes nothing"):
            self.blocks = prefix
        self.cache.add(prefix)
        self.store.add(prefix)
        answer = 0 if self.fault == "the model ignores the prompt" else hash(self.blocks)
        output = SimpleNamespace(logprobs=[{7: SimpleNamespace(logprob=answer)}], finish_reason="length")
        return [SimpleNamespace(num_cached_tokens=reused, outputs=[output])]

    def reset_prefix_cache(self):
        self.cache.clear()
        return True

    def collective_rpc(self, method):
        assert method.__name__ == "erase_cache"
        self.blocks = None


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/peer")
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(SamplingParams=dict))
    prompts = importlib.import_module("prompts")
    return lambda fault: prompts.measure(Engine(fault), prompts.Options("tiny", [128, 256], 3, {}), with_store=True)


def test_a_sound_store_gives_a_time_for_each_length_and_counted_round(measure):
    assert [len(rounds) for rounds in measure(None)["stored"]] == [3, 3]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("the store misses", "a stored prompt reused 0 tokens, not 128"),
        ("a load writes nothing", "the answer from the store is"),
        ("the model ignores the prompt", "two prompts have one answer"),
    ],
)
def test_a_prefix_that_was_not_shown_to_come_from_the_store_fails_the_run(measure, fault, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        measure(fault)
