"""Fits a profile to this machine, from layers of the shapes that networks have."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eqsat.errors import Error, unknown
from eqsat.extract.work import Work, nbytes, seconds
from eqsat.ops import products as pr
from eqsat.targets import MODELS, TARGETS, find_target, profile
from eqsat.targets.target import Target
from eqsat.tuning.layers import Layer, measure, priced_terms

#: For each layer, each form's work and measured seconds.
Sample = dict[str, tuple[Work, float]]
#: A choice counts as right within this factor of the fastest form.
NEAR = 1.1
_WIDTHS = [3, 12, 16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512]
#: A filter's size and its stride. A negative size is that of a transposed convolution.
_FILTERS = [(3, 1)] * 9 + [(3, 2), (-4, 2)] * 2
_FILTERS += [(1, 1), (1, 2), (5, 1), (7, 2), (-2, 2), (-3, 2)]
#: What a layer costs when it is called on its own, and not within a model.
_CALLING = {"call": 2e-5, "copied byte": 1e-10}


def _on_image(rng: random.Random) -> Layer | None:
    """Of 10 to 1000 million multiplications."""
    size = rng.choice([4, 7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 112, 128])
    c, (k, stride) = rng.choice(_WIDTHS), rng.choice(_FILTERS)
    f = rng.choice([c, c, 2 * c, c // 2 + 1 & ~1, rng.choice(_WIDTHS)])
    side = (stride + k) // 2 if k < 0 else k // 2
    window = pr.Window((stride, stride), padding=((side, side), (side, side)))
    op, pixels = (
        (pr.conv_transpose, size**2) if k < 0 else (pr.conv, (size / stride) ** 2)
    )
    weights = c * f * k * k
    usual = 1e7 <= pixels * weights <= 1e9 and weights <= 2.4e6
    if not usual or size * size * max(c, f) > 2e6:
        return None
    return Layer(op, (1, size, size, c), (f, abs(k), abs(k), c), window)


def _on_large_image(rng: random.Random) -> Layer | None:
    """A 3x3 convolution on an image that outgrows the caches."""
    size, (c, f) = rng.choice([96, 112, 160, 224]), rng.choices(_WIDTHS[4:11], k=2)
    if size * size * c * f * 9 > 2e9:
        return None
    window = pr.Window(padding=((1, 1), (1, 1)))
    return Layer(pr.conv, (1, size, size, c), (f, 3, 3, c), window)


def _on_tokens(rng: random.Random) -> Layer:
    """A transformer's linear layer, or the embedding of an image's patches."""
    width = rng.choice([192, 256, 384, 576, 768])
    if rng.random() < 0.2:
        k, count = rng.choice([4, 8, 14, 16]), rng.choice([8, 14, 16])
        image = 1, k * count, k * count, 3
        return Layer(pr.conv, image, (width, k, k, 3), pr.Window((k, k)))
    c, f = rng.sample([width, width * rng.choice([1, 3, 4])], 2)
    tokens = rng.choice([1, 1, 8, 50, 128, 197])
    return Layer(pr.conv, (1, 1, tokens, c), (f, 1, 1, c), pr.Window())


def sample_layers(count: int, seed: int = 0) -> list[Layer]:
    """Distinct layers: one in four is a transformer's, and one in eight is large."""
    usual = {3: _on_tokens, 6: _on_large_image, 7: _on_tokens}
    rng, found = random.Random(seed), dict[Layer, None]()
    while len(found) < count:
        # The rare exception goes on when a kind has no new layer left.
        draw = usual.get(len(found) % 8) if rng.random() < 0.99 else None
        if layer := (draw or _on_image)(rng):
            found[layer] = None
    return list(found)


def collect(target: Target, layers: Sequence[Layer]) -> list[Sample]:
    model, samples = target.model, []
    assert model

    def keep(layer: Layer, times: dict[str, float]) -> None:
        sample: Sample = {}
        for name, form in layer.forms(target).items():
            copied = nbytes(form) + 4 * math.prod(layer.image)
            work = Counter({"call": 1, "copied byte": copied})
            for term in priced_terms(form, model):
                work.update(model(term))
            sample |= {name: (work, times[name])} if name in times else {}
        samples.append(sample)

    measure(target, layers, keep)
    return [sample for sample in samples if sample]


def fit(samples: Sequence[Sample], prior: profile.Rates) -> profile.Rates:
    """Least squares on logarithms, so that rates stay positive and errors relative.

    Ratios within a layer decide a choice, and weigh more than its overall time. A rate
    that the samples say little about stays near the prior.
    """
    rows = [row for sample in samples for row in sample.values()]
    work = np.array([[w.get(name, 0) for name in prior] for w, _ in rows])
    measured, start = np.log([t for _, t in rows]), np.log(list(prior.values()))
    layer = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    same = layer[:, None] == layer
    centre = np.eye(len(rows)) - 0.6 * same / same.sum(1, keepdims=True)
    rates, pull = start, 0.15 * np.eye(len(prior))
    for _ in range(60):
        parts = work * np.exp(rates)
        total = parts.sum(1)
        errors = centre @ (measured - np.log(total))
        robust = 1 / np.sqrt(1 + (errors / 0.2) ** 2)
        slopes = np.vstack(
            [robust[:, None] * (centre @ (parts / total[:, None])), pull]
        )
        step = np.linalg.lstsq(
            slopes, np.concatenate([robust * errors, pull @ (start - rates)])
        )[0]
        rates = rates + np.clip(step, -0.5, 0.5) / 2
    return {
        name: float(f"{rate:.3g}")
        for name, rate in zip(prior, np.exp(rates), strict=True)
    }


def regret(sample: Sample, rates: profile.Rates) -> float:
    """The time of the form that these rates choose, over that of the fastest."""
    _, chosen = min(sample.values(), key=lambda row: seconds(row[0], rates))
    return chosen / min(t for _, t in sample.values())


def held_out(
    samples: Sequence[Sample], prior: profile.Rates, folds: int = 4
) -> list[float]:
    """Each layer's regret under a fit that left it out."""
    fits = [
        fit([s for i, s in enumerate(samples) if i % folds != k], prior)
        for k in range(folds)
    ]
    return [regret(sample, fits[i % folds]) for i, sample in enumerate(samples)]


def _missing(name: str) -> Error | None:
    """Why a target's back end cannot run here."""
    backend = TARGETS[name].backend
    assert backend
    try:
        backend.versions()
    except Error as error:
        return error
    return None


def calibrate(targets: Sequence[str] | None, output: str | None, layers: int) -> str:
    """Fit and save a profile, and say how well it ranks."""
    if layers < 8:
        raise Error("a fit needs at least 8 layers")
    targets = targets or [
        name for name in MODELS if not (_missing(name) or TARGETS[name].fallback)
    ]
    if strays := [name for name in targets if name not in MODELS]:
        raise unknown("measurable target", strays[0], MODELS)
    for error in filter(None, map(_missing, targets)):
        raise error
    path = Path(output or profile.own_profile())
    rates, lines = profile.read(path) if path.exists() else {}, []
    for named in map(find_target, targets):
        prior: profile.Rates = {}
        for target in filter(None, [named.fallback, named, named.compiled]):
            name = target.rates[-1]
            samples = collect(target, sample_layers(min(layers, 500)))
            prior |= profile.rates_for(name, profile.CAUTIOUS)
            guesses = target.completed(prior, profile.CAUTIOUS) | _CALLING
            regrets, fitted = held_out(samples, guesses), fit(samples, guesses)
            rates[name] = {work: fitted[work] for work in prior}
            prior = rates[name].copy()
            near = sum(r <= NEAR for r in regrets)
            lines.append(
                f"{name}: on layers left out of the fit, {near} of {len(regrets)} choices were"
                f" within 10% of the fastest form, and the worst took {max(regrets):.2f} times as long"
            )
    if output is None:
        profile.cache_folder().mkdir(parents=True, exist_ok=True)
    profile.write(path, rates)
    return "\n".join([*lines, f"wrote {path} for {profile.host_name()}"])
