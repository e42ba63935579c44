"""The layers of transformers, in the many ways that their authors spell them."""

import math

import numpy as np

from eqsat import ops
from eqsat.ops.constants import extent, iota
from eqsat.ops.movement import slice_axis
from eqsat.ops.scans import scan
from fuzzing.sketch import Sketch

INDEX, I64 = ops.element("index"), ops.element("i64")
#: Around the sizes of vectors and of packed tiles.
LENGTHS = [1, 2, 3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 17, 23, 31, 32, 33]


def positions(size, axis, rank):
    shape = [size if i == axis else 1 for i in range(rank)]
    return ops.reshape(iota(size), shape)


def rows_of(table, ids):
    """`table[ids]` for a matrix of ids."""
    rows = ops.reshape(ops.cast(ids, INDEX), (*ids.shape, 1))
    return ops.gather([table, rows, positions(table.shape[1], 2, 3)])


def embedding(s, batch, length, width):
    count = s.rng.randint(2, 40)
    low = -count * s.maybe()  # PyTorch counts a negative index from the end
    ids = s.input(
        [batch, length],
        s.rng.choice(["i64", "i64", "i32"]),
        lambda shape: s.values.integers(low, count, shape),
    )
    if low:
        ids = ops.select(ops.greater(0, ids), ops.add(ids, count), ids)
    x = rows_of(s.weights(count, width, terms=1), ids)
    if s.maybe(0.3):
        x = ops.mul(x, rows_of(s.weights(count, width, terms=1), ids))
    if s.maybe():
        places = s.weights(1, s.arrays[-1].shape[1] + 3, width, terms=1)
        x = ops.add(x, slice_axis(places, 1, 0, x.shape[1]))
    elif s.maybe(0.4):  # positions that skip the padding
        used = ops.cast_unsigned(ops.not_equal(ids, 1), I64)
        places = s.weights(s.arrays[-1].shape[1] + 1, width, terms=1)
        x = ops.add(x, rows_of(places, ops.mul(scan(used, 1, ops.add), used)))
    return x


def norm(s, x):
    """RMSNorm or LayerNorm."""
    centred = s.maybe()
    x = ops.sub(x, s.mean(x)) if centred else x
    wide = ops.cast(x, ops.element(s.rng.choice(["f32"] * 5 + ["f64"])))
    # This epsilon is large, lest a short row of close values magnify their rounding.
    variance = ops.add(s.mean(ops.mul(wide, wide)), 0.1 if x.shape[-1] < 8 else 1e-5)
    variance = ops.cast(variance, x.element)
    y = (
        ops.mul(x, ops.rsqrt(variance))
        if s.maybe(0.7)
        else s.div(x, ops.sqrt(variance))
    )
    y = ops.mul(y, s.along(y, -1, 1)) if s.maybe(0.8) else y
    return ops.add(y, s.along(y, -1)) if centred and s.maybe(0.8) else y


def feed_forward(s, x):
    width = s.rng.choice([1, 2, 4]) * x.shape[-1]
    y = s.linear(x, width)
    if s.maybe():
        y = ops.mul(ops.mul(y, 0.5), ops.add(ops.erf(s.div(y, math.sqrt(2))), 1))
    else:
        y = ops.mul(ops.mul(y, ops.sigmoid(y)), s.linear(x, width))
    return s.linear(y, x.shape[-1])


def short_convolution(s, x):
    """Along the sequence: dense as in a speech encoder, or causal and depthwise."""
    (batch, length, width), k = x.shape, s.rng.choice([2, 3, 4])
    left = s.rng.choice([k - 1, k // 2])
    window = ops.Window(padding=((0, 0), (left, k - 1 - left)))
    image, bias = ops.reshape(x, (batch, 1, length, width)), s.weights(1, 1, 1, width)
    if s.maybe():
        y = ops.conv(image, s.weights(width, 1, k, width), bias, window)
    else:
        y = ops.depthwise_conv(image, s.weights(1, k, width, terms=k), bias, window)
    return ops.reshape(y, x.shape)


def rotary(s, queries, keys):
    """Both, turned by their positions: as halves, or as interleaved pairs."""
    batch, _, length, depth = queries.shape
    angles = s.values.uniform(0, 6, (300, depth))
    tables = [s.constant(f(angles)) for f in (np.cos, np.sin)]
    if s.maybe():
        ids = s.input([batch, length], "i64", lambda n: s.values.integers(300, size=n))
        tables = [
            ops.reshape(rows_of(t, ids), (batch, 1, length, depth)) for t in tables
        ]
    else:
        tables = [
            ops.reshape(slice_axis(t, 0, 0, length), (1, 1, length, depth))
            for t in tables
        ]
    step, half = s.rng.choice([1, 2]), depth // 2

    def turned(x):
        a, b = (slice_axis(x, 3, i, half, step) for i in (0, half if step == 1 else 1))
        parts = [ops.negate(b), a]
        if step == 2:
            parts = [ops.reshape(part, (*part.shape, 1)) for part in parts]
        swapped = ops.reshape(ops.concat(parts, 2 + step), x.shape)
        return ops.add(ops.mul(x, tables[0]), ops.mul(swapped, tables[1]))

    return turned(queries), turned(keys)


def repeated(x, heads):
    """Keys or values that several heads share."""
    batch, few, length, depth = x.shape
    x = ops.reshape(x, (batch, few, 1, length, depth))
    x = ops.broadcast(x, (batch, few, heads // few, length, depth))
    return ops.reshape(x, (batch, heads, length, depth))


def visible(s, scores):
    """A causal mask, a mask of padding, or both. The first key is always seen."""
    batch, _, queries, keys = scores.shape
    masks = []
    if s.maybe(0.6):
        last = ops.add(
            positions(queries, 2, 4), ops.reshape(extent(keys - queries), [1] * 4)
        )
        masks.append(
            ops.greater_equal(ops.cast(last, I64), ops.cast(positions(keys, 3, 4), I64))
        )
    if not masks or s.maybe(0.3):
        used = s.input(
            [batch, keys],
            "i64",
            lambda n: np.arange(n[1]) <= s.values.integers(n[1], size=(n[0], 1)),
        )
        masks.append(ops.not_equal(ops.reshape(used, (batch, 1, 1, keys)), 0))
    return ops.and_(*masks) if masks[1:] else masks[0]


def masked(s, scores):
    lowest = s.rng.choice(
        [-np.inf, -np.inf, float(scores.element.limits.min) / 2, -1e4]
    )
    mask, hidden = visible(s, scores), ops.scalar(lowest, scores)
    if s.maybe():
        return ops.select(mask, scores, hidden)
    return ops.add(scores, ops.select(mask, ops.scalar(0, scores), hidden))


def softmax(s, scores):
    if s.maybe(0.3):
        return ops.softmax(scores, 3)
    powers = ops.exp(ops.sub(scores, ops.reduce(scores, ops.maximum, [3])))
    shares = s.div(powers, ops.reduce(powers, ops.add, [3]))
    if s.maybe():
        return shares
    # PyTorch gives zeros for a row that is masked whole.
    empty = ops.reduce(ops.equal(scores, -np.inf), ops.and_, [3])
    return ops.select(empty, ops.scalar(0, shares), shares)


def by_head(a, b):
    count = a.shape[0] * a.shape[1]
    y = ops.matmul(*(ops.reshape(x, (count, *x.shape[2:])) for x in (a, b)))
    return ops.reshape(y, (*a.shape[:3], b.shape[3]))


def attended(s, queries, keys, values):
    """Attention on operands of batch, head, position and depth."""
    batch, heads, _, depth = queries.shape
    if s.maybe(0.3):
        queries, keys = rotary(s, queries, keys)
    if s.maybe(0.25):
        past = s.input([batch, keys.shape[1], s.size(LENGTHS, 0.3), depth])
        keys, values = (
            ops.concat([past, keys], 2),
            ops.concat([s.input(past.shape), values], 2),
        )
        s.sizes[keys.shape[2]] = s.sizes[past.shape[2]] + s.sizes[queries.shape[2]]
    keys, values = (
        ops.transpose(repeated(keys, heads), (0, 1, 3, 2)),
        repeated(values, heads),
    )
    if s.maybe():
        scores = by_head(*(ops.mul(x, depth**-0.25) for x in (queries, keys)))
    else:
        scores = s.div(by_head(queries, keys), math.sqrt(depth))
    if s.maybe(0.15):  # a bias for each pair of positions, made row by row
        bias = s.input(scores.shape)
        scores = ops.add(scores, ops.sub(bias, ops.reduce(bias, ops.maximum, [3])))
    return by_head(softmax(s, masked(s, scores) if s.maybe(0.7) else scores), values)


def _head_counts(s):
    heads = s.rng.choice([1, 2, 2, 3, 4, 6])
    return heads, *[
        s.rng.choice([n for n in (1, 2, heads, heads) if heads % n == 0])
    ] * 2


def attention(s, x):
    (batch, length, width), counts = x.shape, _head_counts(s)
    depth = s.rng.choice([2, 4, 6, 8, 16]) if width < 64 else 64
    if s.maybe(0.3):
        whole = s.linear(x, sum(counts) * depth)
        starts = [sum(counts[:i]) * depth for i in range(3)]
        parts = [
            slice_axis(whole, 2, i, n * depth)
            for i, n in zip(starts, counts, strict=True)
        ]
    else:
        parts = [s.linear(x, n * depth) for n in counts]
    parts = [
        ops.reshape(y, (batch, length, n, depth))
        for y, n in zip(parts, counts, strict=True)
    ]
    if s.maybe(0.15):
        parts[:2] = [norm(s, y) for y in parts[:2]]
    y = attended(s, *(ops.transpose(y, (0, 2, 1, 3)) for y in parts))
    y = ops.reshape(ops.transpose(y, (0, 2, 1, 3)), (batch, length, counts[0] * depth))
    return s.linear(y, width)


def one_token(s, x):
    return slice_axis(x, 1, s.rng.choice([0, x.shape[1] - 1]), 1)


def transformer(rng):
    s = Sketch(rng, "f16" if rng.random() < 0.05 else "f32")
    batch, length = s.size([1, 1, 1, 2, 3], 0.2), s.size(LENGTHS, 0.3)
    width = rng.choice([4, 6, 8, 12, 16, 24])
    if s.maybe(0.04):  # a back end tiles only what is large
        batch, length, width = 1, s.size(range(60, 200), 0.2), rng.choice([64, 96])
    if s.maybe(0.25):
        (heads, few, _), depth = _head_counts(s), rng.choice([2, 6, 8, 20])
        queries = s.input([batch, heads, length, depth])
        shape = queries.shape[0], few, *queries.shape[2:]
        return s.program(attended(s, queries, s.input(shape), s.input(shape)))
    x = (
        embedding(s, batch, length, width)
        if s.maybe(0.4)
        else s.input([batch, length, width])
    )
    kinds = [attention, attention, feed_forward, short_convolution, norm]
    for layer in rng.sample(kinds, rng.choice([1, 1, 2])):
        y = layer(s, norm(s, x) if layer is not norm and s.maybe(0.4) else x)
        x = ops.add(x, y) if s.maybe() else y
    x = one_token(s, x) if s.maybe(0.3) else x
    return s.program(s.linear(x, rng.randint(1, 20)) if s.maybe(0.3) else x)
