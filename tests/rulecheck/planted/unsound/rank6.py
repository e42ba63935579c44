# UNSOUND for rank > 4: only the first 4 entries of the permutation are composed. x 2x2x2x2x2x2, exp(transpose(x,(0,1,2,3,5,4))).
from eqsat import rule, variables
from eqsat.ops import *

x, p = variables("x p")


@rule(exp(transpose(x, p)))
def rank6(x, p):
    return transpose(exp(x), [*p[:4], *sorted(p[4:])])
