"""Other inputs for a case, with the values that programs go wrong on, and how to judge."""

import math

import torch

_SHARE = 0.3


def _sprinkled(x, values):
    picks = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape)]
    return torch.where(torch.rand(x.shape) < _SHARE, picks, x)


def _floats(x):
    limits = torch.finfo(x.dtype)
    root = math.sqrt(limits.max)
    return {
        "others": x.flatten()[torch.randperm(x.numel())].view(x.shape) * 0.75,
        "NaN": _sprinkled(x, [math.nan]),
        "infinities": _sprinkled(x, [math.inf, -math.inf]),
        "ties": _sprinkled(x.real.round().to(x.dtype) / 2, [0.0, -0.0, 1, -1]),
        "large": x * min(root / 100, 1e5),
        "tiny": x * limits.tiny**0.4,
    }


def _integers(x):
    limits = torch.iinfo(x.dtype)
    return {
        "others": x.flatten()[torch.randperm(x.numel())].view(x.shape),
        "NaN": _sprinkled(x, [0]),
        "infinities": _sprinkled(x, [limits.max, limits.min + 1]),
        "ties": _sprinkled(x, [1, -1 if limits.min else 128]),
        "large": x + limits.max // 2,
        "tiny": -x,
    }


KINDS = tuple(_floats(torch.zeros(1)))


def varied(case, with_indices):
    """For each kind, new tensors. Those of another type than the case's are indices."""

    def of(x):
        if x.dtype is torch.bool:
            return dict(zip(KINDS, [~x, x & False, x | True] * 2, strict=True))
        if x.is_floating_point() or x.is_complex():
            return _floats(x)
        return _integers(x)

    kept = (
        not with_indices
        and (x.dtype != case.dtype or (i and not x.is_floating_point()))
        for i, x in enumerate(case.tensors)
    )
    each = [
        dict.fromkeys(KINDS, x) if keeps else of(x)
        for x, keeps in zip(case.tensors, kept, strict=True)
    ]
    found = {kind: [forms[kind] for forms in each] for kind in KINDS}
    return found | dict.fromkeys(case.spared, found["others"])


#: The manual's tolerances, by the bytes of a float.
_LIMITS = {torch.float16: 5e-3, torch.bfloat16: 2.5e-2, torch.float32: 1e-4}


def limit_for(tensors):
    return max((_LIMITS.get(x.real.dtype, 1e-12) for x in tensors), default=1e-12)


def agreeing(got, want, limit):
    """For each element, whether it is within the limit of the largest that is wanted."""
    if not (want.is_floating_point() or want.is_complex()):
        return got == want
    got, want = (torch.view_as_real(x.resolve_conj().cdouble()) for x in (got, want))
    finite = want.nan_to_num(0, 0, 0).abs()
    allowed = limit * finite.max() if want.numel() else 0
    same = (
        (got == want) | (got.isnan() & want.isnan()) | ((got - want).abs() <= allowed)
    )
    return same.all(-1)
