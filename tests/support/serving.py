"""Engines that serve requests from LRU caches, as the events that they would record."""

import json
import random
from collections import OrderedDict

from support.reporting import History
from support.shared import TRACES

BLOCK_TOKENS = 512


def mooncake_requests():
    """Each is an hour, its tokens and its blocks."""
    lines = (TRACES / "mooncake" / "conversation_trace.jsonl").read_text().splitlines()
    rows = map(json.loads, lines)
    return [(row["timestamp"] / 3.6e6, row["input_length"], row["hash_ids"]) for row in rows]


def conversations(count, seed=1):
    """Requests of an hour, of which most go on with one of sixty conversations."""
    rng, talks, requests = random.Random(seed), {}, []
    for number in range(count):
        talk = rng.randrange(60)
        earlier = talks.get(talk, [0]) if rng.random() < 0.8 else [0]
        talks[talk] = blocks = earlier + [rng.getrandbits(60) for _ in range(rng.randint(1, 6))]
        requests.append((number / count, len(blocks) * BLOCK_TOKENS, blocks))
    return requests


class Fleet(History):
    """A conversation stays with one engine, which its second block decides."""

    def __init__(self, engines, size=10**9):
        super().__init__()
        self.caches = {f"prefill-{number}": OrderedDict() for number in range(engines)}
        self._size, self._served = size, 0

    def serve(self, requests, *, with_blocks=True):
        for hour, tokens, blocks in requests:
            holder = f"prefill-{blocks[:2][-1] % len(self.caches)}"
            cache, self._served = self.caches[holder], self._served + 1
            hits = next((n for n, block in enumerate(blocks) if block not in cache), len(blocks))
            own = {"source": holder, "holder": holder}
            read = {"tokens": tokens, "hit_tokens": min(hits * BLOCK_TOKENS, tokens)}
            read |= {"blocks": blocks if with_blocks else None, "request": f"r{self._served}"}
            self.add(hour, "kv.read", **own, **read)
            if new := [block for block in blocks if block not in cache]:
                self.add(hour, "kv.written", **own, blocks=new)
            for block in blocks:
                cache[block] = None
                cache.move_to_end(block)
            if gone := [cache.popitem(last=False)[0] for _ in range(len(cache) - self._size)]:
                self.add(hour, "kv.evicted", **own, blocks=gone)

    def clear(self, hour, holders=None, **fields):
        for holder in holders or self.caches:
            self.caches[holder].clear()
            self.add(hour, "kv.cleared", source=holder, holder=holder, **fields)
