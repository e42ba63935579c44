"""Convolutional layers as an exporter writes them: NCHW, with BatchNorm spelled out."""

from eqsat import ops
from eqsat.compare.families import sprinkled
from eqsat.ops.products import grouped_conv
from fuzzing.sketch import Sketch


def channels(s):
    """Mostly few, and sometimes several vectors with a remainder."""
    return s.rng.randint(1, 8) if s.maybe(0.75) else s.rng.randint(9, 40)


def convolution(s, x):
    """Dense, grouped, depthwise or transposed. On one row of pixels it is 1-D."""
    choice, (_, c, height, _) = s.rng.choice, x.shape
    k, stride = choice([1, 2, 3, 3, 3, 5]), choice([1, 1, 1, 2])
    kind = choice(
        [ops.conv] * 4 + [ops.conv_transpose, ops.depthwise_conv, grouped_conv]
    )
    f = c if kind is ops.depthwise_conv else choice([c, channels(s)])
    side = -((k - 1) // 2) if kind is ops.conv_transpose else k // 2
    kh, step, top = (1, 1, 0) if height == 1 else (k, stride, side)
    window = ops.Window((step, stride), padding=((top, top), (side, side)))
    if kind is ops.depthwise_conv:
        w = s.weights(kh, k, c, terms=kh * k)
    elif kind is grouped_conv:
        groups = choice([n for n in range(min(c, 2), c + 1) if c % n == 0])
        f = groups * choice([1, 2, 3, c // groups])
        w = s.weights(f, kh, k, c // groups)
    else:
        w = s.weights(f, kh, k, c)
    y = kind(ops.transpose(x, (0, 2, 3, 1)), w, s.weights(1, 1, 1, f), window)
    return ops.transpose(y, (0, 3, 1, 2))


def excited(s, x):
    """Squeeze and excitation."""
    means = s.mean(x, [2, 3])
    gate = s.linear(ops.reshape(means, x.shape[:2]), x.shape[1])
    return ops.mul(x, ops.reshape(ops.sigmoid(gate), means.shape))


def layers(s, x):
    for _ in range(s.rng.randint(1, 3)):
        y = convolution(s, x)
        for step in s.rng.choices([ops.sub, ops.mul, ops.add], k=s.rng.randint(0, 4)):
            y = step(y, s.weights(1, y.shape[1], 1, 1))
        y = excited(s, y) if s.maybe(0.1) else y
        y = ops.add(y, x) if y.shape == x.shape and s.maybe() else y
        x = s.rng.choice([y, ops.tanh(y), ops.maximum(y, 0)])
    return x


def network(rng):
    s, size = Sketch(rng, "f16" if rng.random() < 0.1 else "f32"), rng.randint(3, 9)
    image = (1, 3 * size) if s.maybe(0.2) else (size, size + rng.randint(0, 2))
    x = s.input([s.size([1, 2, 3], 0.4), channels(s), *image])
    if s.maybe(0.7):
        return s.program(layers(s, x))
    s.arrays[0] = sprinkled(s.arrays[0], x.element, s.values, False)
    return s.program(layers(s, x), scale=None)
