"""The neutral ops, a file for each family. Rules and the builder use these names."""

from eqsat.ir.types import element
from eqsat.ops.arithmetic import absolute, add, and_, cast, cast_unsigned, ceil, clamp, cos, div, elementwise, equal, erf, exp, floor, fma, greater, greater_equal, log, maximum, minimum, mul, negate, not_equal, or_, power, rem, rsqrt, select, shift_left, shift_right, shift_right_unsigned, sigmoid, sin, sqrt, sub, tanh, xor
from eqsat.ops.constants import array_of, constant, is_finite, scalar, splat_of
from eqsat.ops.movement import broadcast, concat, gather, pad, reshape, reverse, slice_, take, transpose
from eqsat.ops.products import Window, conv, conv_transpose, depthwise_conv, matmul
from eqsat.ops.reductions import argmax, pool, reduce, softmax
from eqsat.ops.resampling import interpolate, resize

__all__ = ['Window', 'absolute', 'add', 'and_', 'argmax', 'array_of', 'broadcast', 'cast', 'cast_unsigned', 'ceil', 'clamp', 'concat', 'constant', 'conv', 'conv_transpose', 'cos', 'depthwise_conv', 'div', 'element', 'elementwise', 'equal', 'erf', 'exp', 'floor', 'fma', 'gather', 'greater', 'greater_equal', 'interpolate', 'is_finite', 'log', 'matmul', 'maximum', 'minimum', 'mul', 'negate', 'not_equal', 'or_', 'pad', 'pool', 'power', 'reduce', 'rem', 'reshape', 'resize', 'reverse', 'rsqrt', 'scalar', 'select', 'shift_left', 'shift_right', 'shift_right_unsigned', 'sigmoid', 'sin', 'slice_', 'softmax', 'splat_of', 'sqrt', 'sub', 'take', 'tanh', 'transpose', 'xor']
