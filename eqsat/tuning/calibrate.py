"""Fits a profile to this machine, from layers of the shapes that networks have."""

from __future__ import annotations

import importlib.util
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eqsat.errors import Error, unknown
from eqsat.extract.work import Work, seconds
from eqsat.ops import products as pr
from eqsat.targets import MODELS, find_target, profile
from eqsat.tuning.layers import Layer, measure, priced_terms

#: For each layer, each form's work and measured seconds.
Sample = dict[str, tuple[Work, float]]
#: A choice counts as right within this factor of the fastest form.
NEAR = 1.1


def sample_layers(count: int, seed: int = 0) -> list[Layer]:
    """Distinct layers of 10 to 1000 million multiplications."""
    rng, found = random.Random(seed), dict[Layer, None]()
    widths = [3, 12, 16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512]
    kinds = [(3, 1)] * 9 + [
        (3, 2),
        (3, 2),
        (1, 1),
        (1, 2),
        (5, 1),
        (7, 2),
        (-4, 2),
        (-4, 2),
        (-2, 2),
        (-3, 2),
    ]
    while len(found) < count:
        size, c = (
            rng.choice([4, 7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 112, 128]),
            rng.choice(widths),
        )
        f, (k, stride) = (
            rng.choice([c, c, 2 * c, c // 2 + 1 & ~1, rng.choice(widths)]),
            rng.choice(kinds),
        )
        side = (stride + k) // 2 if k < 0 else k // 2
        window = pr.Window((stride, stride), padding=((side, side), (side, side)))
        op, pixels = (
            (pr.conv_transpose, size**2) if k < 0 else (pr.conv, (size / stride) ** 2)
        )
        if (
            1e7 <= pixels * c * f * k * k <= 1e9
            and c * f * k * k <= 2.4e6
            and size * size * max(c, f) <= 2e6
        ):
            found[Layer(op, (1, size, size, c), (f, abs(k), abs(k), c), window)] = None
    return list(found)


def collect(target: str, layers: Sequence[Layer]) -> list[Sample]:
    model, chosen, samples = MODELS[target], find_target(target), []

    def keep(layer: Layer, times: dict[str, float]) -> None:
        sample: Sample = {}
        for name, form in layer.forms(chosen).items():
            work: Counter[str] = Counter()
            for term in priced_terms(form, model):
                work.update(model(term))
            sample |= {name: (work, times[name])} if name in times else {}
        samples.append(sample)

    measure(chosen, layers, keep)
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


def calibrate(targets: Sequence[str] | None, output: str | None, layers: int) -> str:
    """Fit and save a profile, and say how well it ranks."""
    if layers < 8:
        raise Error("a fit needs at least 8 layers")
    targets = targets or [
        t for t in MODELS if t == "numpy" or importlib.util.find_spec(t)
    ]
    if strays := [name for name in targets if name not in MODELS]:
        raise unknown("measurable target", strays[0], MODELS)
    path = Path(output or profile.own_profile())
    rates, lines = profile.read(path) if path.exists() else {}, []
    for name in targets:
        samples = collect(name, sample_layers(min(layers, 500)))
        prior = profile.rates_for(name, profile.CAUTIOUS)
        rates[name], regrets = fit(samples, prior), held_out(samples, prior)
        near = sum(r <= NEAR for r in regrets)
        lines.append(
            f"{name}: on layers left out of the fit, {near} of {len(regrets)} choices were"
            f" within 10% of the fastest form, and the worst took {max(regrets):.2f} times as long"
        )
    if output is None:
        profile.cache_folder().mkdir(parents=True, exist_ok=True)
    profile.write(path, rates)
    return "\n".join([*lines, f"wrote {path} for {profile.host_name()}"])
