"""One instance of an engine computes prompts and exits. A second loads them, also while the pool is damaged.

Each test has a prompt that the second instance has never seen, so nothing that is left in that instance's memory can
give the right answer. In bfloat16 a computed answer may differ slightly from one after a hit, so each is compared with
its own kind, exactly.
"""

from typing import NamedTuple

import pytest
from pool import Pool
from servers import PREFIX, TOKEN_BYTES, Reply, Sglang, VllmWithLmcache, VllmWithLmcacheServer, VllmWithStore, prompt

from support import wait_until

ENGINES = {"vllm": VllmWithStore, "lmcache": VllmWithLmcache, "multiprocess": VllmWithLmcacheServer, "sglang": Sglang}


class Stored(NamedTuple):
    tokens: list
    keys: set
    computed: Reply
    own_hit: Reply


def wait_until_stored(pool, keys):
    """The engines store in the background. `keys` is a function, since they may still be arriving."""
    wait_until(lambda: pool.readable_bytes(keys()) == PREFIX * TOKEN_BYTES, "the prefix is in the store")


def compute(server, pool, name):
    tokens, before = prompt(name), pool.keys()
    computed = server.ask(tokens)
    wait_until_stored(pool, lambda: pool.keys() - before)
    own_hit = server.ask(tokens)
    assert (computed.cached, own_hit.cached) == (0, PREFIX)
    return Stored(tokens, pool.keys() - before, computed, own_hit)


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return ENGINES[request.param]


@pytest.fixture(scope="module")
def pool(engine, tmp_path_factory):
    with Pool(tmp_path_factory.mktemp(f"pool-{engine.__name__}")) as made:
        yield made.start()


@pytest.fixture(scope="module")
def second(engine, pool, launch):
    with launch(engine, pool) as server:
        yield server


@pytest.fixture(scope="module")
def stored(engine, pool, launch, second):
    """What the first instance left behind. The second starts meanwhile, since starting takes most of the time."""
    with launch(engine, pool) as first:
        first.ready()
        # SGLang stores a value of its own as it starts, which must not count among a prompt's keys.
        second.ready()
        return {name: compute(first, pool, name) for name in ("intact", "corrupt", "removed", "leader", "holder")}


def test_a_loaded_prefix_answers_as_the_engines_own_cache_does(stored, second):
    assert second.ask(stored["intact"].tokens) == stored["intact"].own_hit


def test_one_corrupt_value_changes_the_answer(stored, second, pool):
    """This shows that the other tests would notice wrong bytes."""
    case = stored["corrupt"]
    key = min(case.keys)
    zeros = bytes(pool.client.get_size(key))
    assert pool.client.remove(key, force=True) == 0
    assert pool.client.put(key, zeros) == 0
    reply = second.ask(case.tokens)
    assert reply.cached == PREFIX
    assert reply.answer not in (case.own_hit.answer, case.computed.answer)


def test_a_removed_prefix_is_computed(stored, second, pool):
    case = stored["removed"]
    for key in case.keys:
        assert pool.client.remove(key, force=True) == 0
    assert second.ask(case.tokens) == case.computed
    wait_until_stored(pool, lambda: case.keys)


def test_the_engine_loads_and_stores_when_the_leader_is_killed(stored, second, pool):
    pool.kill_leader()
    assert second.ask(stored["leader"].tokens) == stored["leader"].own_hit
    assert len(compute(second, pool, "after the leader").keys) == len(stored["leader"].keys)


def test_a_killed_holders_prefix_is_computed_and_stored_again(stored, second, pool, engine, launch):
    """This comes last, because it loses the other tests' values too."""
    case = stored["holder"]
    pool.replace_holder()
    reply = second.ask(case.tokens)
    assert reply.answer == case.computed.answer
    # LMCache reports what its lookup found, even if the load then failed.
    assert reply.cached == 0 or engine is VllmWithLmcache
    wait_until_stored(pool, lambda: case.keys)
    second.stop()
    with launch(engine, pool) as later:
        assert later.ready().ask(case.tokens) == case.own_hit
