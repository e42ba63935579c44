# SOUND (relaxed): 1/(1+exp(-x)) is sigmoid(x).
from eqsat import rule, variables
from eqsat.ops import *

[x] = variables("x")


@rule(div(1, add(exp(negate(x)), 1)), error=4)
def logistic(x):
    return sigmoid(x)
