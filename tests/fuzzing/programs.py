"""Seeded random programs of both dialects."""

import random

import eqsat
from fuzzing import hazards
from fuzzing.matches import Matches
from fuzzing.networks import network
from fuzzing.transformers import transformer

#: How often each kind is drawn, against a rule's match at `MATCHES`.
KINDS = {
    network: 14,
    transformer: 22,
    hazards.steps: 4,
    hazards.far_from_zero: 4,
    hazards.half_precision: 2,
    hazards.large_integers: 1,
    hazards.wide_sums: 0.5,
    hazards.guarded: 1,
    hazards.special_functions: 1,
    hazards.twins: 1.5,
}
MATCHES = 49


def programs(seed, only=()):
    """Programs without end, of every kind or of those that `only` names."""
    rng = random.Random(seed)
    kinds = [(draw.__name__, draw, weight) for draw, weight in KINDS.items()]
    kinds.append(("match", Matches(random.Random(seed)), MATCHES))
    kinds = [kind for kind in kinds if not only or kind[0] in only]
    while True:
        [(name, draw, _)] = rng.choices(kinds, [weight for *_, weight in kinds])
        # With a seed of its own, a program stays the same as the other kinds change.
        own = random.Random(rng.getrandbits(64))
        if program := draw(own):
            if name in ("network", "transformer") and own.random() < 0.15:
                program = hazards.with_flags(own, program)
            yield program._replace(text=str(eqsat.parse(program.text)), kind=name)
