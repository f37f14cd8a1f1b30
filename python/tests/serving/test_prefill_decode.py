"""One vLLM computes a prompt, and another goes on from the blocks that the transfer engine brought it.

The decoder computes the prompt's last token again, in a step of its own. In bfloat16 that can round differently from a
step with several tokens. So the answer to compare with must also come from a step with the last token alone.
"""

import pytest
from servers import PREFIX, VllmHalf, prompt

TAIL = 6


@pytest.fixture(scope="module")
def halves(launch):
    # This limit leaves the last token of the longer prompts to a step of its own.
    limit = f"--max-num-batched-tokens={PREFIX + TAIL - 1}"
    with launch(VllmHalf, "kv_producer", [limit]) as prefill, launch(VllmHalf, "kv_consumer") as decode:
        yield prefill.ready(), decode.ready()


def check(halves, prompts, reference):
    prefill, decode = halves
    answers = set()
    for tokens in prompts:
        expected = reference(tokens)
        assert decode.ask_through(prefill, tokens) == (len(tokens), expected.answer)
        answers.add(repr(expected.answer))
    assert len(answers) == len(prompts), "the answer does not depend on the prefix, so it proves nothing"


def test_whole_blocks_answer_as_the_engines_own_cache_does(halves):
    def own_hit(tokens):
        computed, hit = halves[0].ask(tokens), halves[0].ask(tokens)
        assert (computed.cached, hit.cached) == (0, PREFIX)
        return hit

    check(halves, [prompt(f"whole {number}", tail=1) for number in range(6)], own_hit)


def test_a_partial_block_answers_as_one_engine_does(halves):
    check(halves, [prompt(f"partial {number}", TAIL) for number in range(6)], halves[0].ask)
