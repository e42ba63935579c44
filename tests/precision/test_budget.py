"""`max_error` on small models whose activations have outliers, held to PyTorch."""

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("torch", "iree")


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def error(got, want):
    got, want = (np.concatenate([np.ravel(x) for x in each]) for each in (got, want))
    return np.sqrt(np.mean((got - want.astype(float)) ** 2)) / want.std()


def network(torch):
    """A few channels of each norm are far larger than the rest, and lie off zero."""
    torch.manual_seed(0)
    nn, layers = torch.nn, []
    for _ in range(2):
        norm, wide = nn.LayerNorm(256), nn.Linear(256, 512)
        norm.weight.data[::50], norm.bias.data[::50] = 40, 60
        wide.weight.data[:, ::50] /= 40
        layers += norm, wide, nn.GELU(), nn.Linear(512, 256)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def rows(torch, count, height=48):
    return [torch.randn(height, 256) for _ in range(count)]


def formats(fast):
    return {place["format"] for place in fast.result.report()["budget"]["places"]}


@pytest.fixture(scope="module")
def within_three_percent(torch):
    model, samples = network(torch), rows(torch, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EQSAT_CACHE_GB", "0")
        return model, eqsat.compile(
            model,
            samples[0],
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
            max_error=0.03,
            samples=samples,
            measure=False,
            profile="cautious",
        )


def test_the_budget_holds_on_fresh_samples(torch, within_three_percent):
    model, fast = within_three_percent
    fresh = rows(torch, 8, 31)
    found = error(map(fast, fresh), map(model, fresh))
    assert 0.003 < found < 0.03
    assert fast.error == pytest.approx(found, rel=0.15)
    assert "f32" not in formats(fast)


def test_a_row_depends_on_no_other(torch, within_three_percent):
    _, fast = within_three_percent
    [x] = rows(torch, 1)
    beside = x.clone()
    beside[5:] *= 1e6
    beside[7, 3] = np.nan
    assert torch.equal(fast(beside)[:5], fast(x[:5]))
    assert fast(beside)[7].isnan().all() and fast(beside)[8:].isfinite().all()


def test_the_report_shares_out_the_error(within_three_percent, tmp_path):
    _, fast = within_three_percent
    budget = fast.result.report(page := tmp_path / "report.html")["budget"]
    assert [place["layer"] for place in budget["places"]] == ["1", "3", "5", "7"]
    assert sum(place["share"] for place in budget["places"]) == pytest.approx(1)
    costs = [point["cost"] for point in budget["curve"]]
    assert costs[0] > costs[-1]
    assert "balance-channels" in page.read_text() and "<polyline" in page.read_text()


def test_the_exact_rules_keep_more_in_the_same_bits(torch):
    model, samples = network(torch), rows(torch, 4)
    tamed, untamed = (
        eqsat.compile(
            model,
            samples[0],
            max_error=0.4,
            samples=samples,
            measure=False,
            rules=rules,
        )
        for rules in ("default", "-outliers")
    )
    assert "f32" not in formats(untamed)
    assert not any(p["rules"] for p in untamed.result.report()["budget"]["places"])
    assert max(tamed.error, untamed.error) < 0.4


def test_convolutions_and_inputs_far_larger_than_the_samples(torch):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(
        *(
            nn.Conv2d(16, 64, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(64, 128, 3, 1, 1),
            nn.ReLU(),
        ),
        *(nn.MaxPool2d(2), nn.Conv2d(128, 128, 1)),
    )
    model, samples = model.requires_grad_(False), torch.randn(6, 1, 16, 48, 48)
    fast = eqsat.compile(
        model, samples[0], max_error=0.005, samples=samples, measure=False
    )
    assert formats(fast) - {"f32"}
    for x in (samples[0].flip(2), 1e12 * samples[0]):
        assert error([fast(x)], [model(x)]) < 0.005


def test_a_budget_too_tight_keeps_f32_and_says_so(torch):
    model, samples = network(torch)[1], rows(torch, 4)
    fast = eqsat.compile(
        model, samples[0], max_error=1e-5, samples=samples, measure=False
    )
    assert formats(fast) == {"f32"} and fast.error < 1e-5
    assert "kept the f32 program for max_error=1e-05" in str(fast)


def test_a_metric_takes_the_place_of_the_error(torch):
    def angle(got, want):
        return 1 - torch.cosine_similarity(got, want).min().item()

    model, samples = (
        network(torch)[3],
        [{"input": torch.randn(48, 512)} for _ in "abcd"],
    )
    fast = eqsat.compile(
        model,
        **samples[0],
        max_error=1e-5,
        samples=samples,
        metric=angle,
        measure=False,
    )
    x = torch.randn(48, 512)
    assert "f32" not in formats(fast) and angle(fast(x), model(x)) < 1e-5


def test_the_cache_keeps_the_error_and_tells_budgets_apart(torch, monkeypatch):
    model, samples = network(torch)[1], rows(torch, 4)
    options = {"samples": samples, "measure": False}
    first = eqsat.compile(model, samples[0], max_error=0.05, **options)
    monkeypatch.setattr(eqsat.compiling.job, "_searched", None)
    again = eqsat.compile(model, samples[0], max_error=0.05, **options)
    assert again.error == first.error > 1e-4
    with pytest.raises(TypeError, match="not callable"):
        eqsat.compile(model, samples[0], max_error=0.001, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"samples": None}, "max_error needs samples"),
        (lambda x: {"max_error": None}, "samples are of no use without max_error"),
        (lambda x: {"max_error": -1}, "must be a number such as 0.03"),
        (lambda x: {"samples": x[:3]}, "at least 4 samples, but has 3"),
        (lambda x: {"samples": x[:2] * 4}, "samples that differ, but has 2"),
        (lambda x: {"samples": [*x, x[0].T]}, r"samples\[4\] does not fit"),
        (lambda x: {"samples": [*x, "text"]}, r"samples\[4\] does not fit"),
    ],
)
def test_mistakes_are_named(torch, change, message):
    samples = rows(torch, 4, 3)
    options = {"max_error": 0.03, "samples": samples} | change(samples)
    with pytest.raises(eqsat.Error, match=message):
        eqsat.compile(torch.nn.Linear(256, 8), samples[0], **options)
