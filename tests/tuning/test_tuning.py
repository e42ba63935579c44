"""Tuning and calibration. Times are made up, so that no test depends on the clock."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import NETWORK, assert_close, convolved

import eqsat
from eqsat import ops
from eqsat.targets import find_target, profile
from eqsat.tuning import calibrate, layers, tune
from eqsat.tuning.cache import Cache


def chosen(**options):
    result = eqsat.optimize(eqsat.load(NETWORK), target="numpy", **options)
    assert result.validated
    return {r.rules[-1] for r in result.rewrites if r.op == "tosa.conv2d"}


@pytest.mark.parametrize("fastest", ["winograd-f2x3", "winograd-f4x3"])
def test_tuning_takes_the_form_that_measured_fastest_and_remembers(
    fastest, monkeypatch
):
    measured = []

    def measure(target, layers, keep, forms_of):
        for layer in layers:
            measured.append(layer)
            keep(
                layer,
                {name: 1 if name == fastest else 2 for name in layer.forms(target)},
            )

    monkeypatch.setattr(tune, "measure", measure)
    assert chosen(tune=True) == chosen(tune=True) == {fastest}
    assert len(measured) == 1


def test_writers_may_share_a_cache(tmp_path):
    def put(i):
        Cache(tmp_path / "c.sqlite").put("cpu", str(i), {"direct": i})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(1, 41)))
    cache = Cache(tmp_path / "c.sqlite")
    assert all(cache.get("cpu", str(i)) == {"direct": i} for i in range(1, 41))


def test_a_fit_finds_the_rates_that_made_the_times():
    rng, true = np.random.default_rng(0), {"multiply": 4e-11, "byte": 1e-10}
    works = (
        dict(zip(true, 10 ** rng.uniform(6, 9, 2), strict=True)) for _ in range(400)
    )
    rows = [(w, sum(w[k] * true[k] for k in true)) for w in works]
    samples = [dict(enumerate(rows[i : i + 4])) for i in range(0, 400, 4)]
    found = calibrate.fit(samples, {"multiply": 1e-11, "byte": 5e-10})
    assert found == pytest.approx(true, rel=0.05)


@pytest.mark.needs("onnx", "onnxruntime")
def test_each_form_that_is_timed_on_onnx_runtime_is_the_layer():
    window = ops.Window(padding=((1, 1), (1, 1)))
    layer = layers.Layer(ops.conv, (1, 9, 10, 16), (32, 3, 3, 16), window)
    target, rng = find_target("onnxruntime"), np.random.default_rng(0)
    w, bias = rng.random(layer.filters, np.float32), rng.random(32, np.float32)
    x = np.random.default_rng(0).random(layer.image, np.float32)
    forms = layer.forms(target)
    assert {"direct", "winograd-f4x3", "onnxruntime-winograd"} <= set(forms)
    for form in forms.values():
        [call] = layers._calls(target, [form])
        assert_close(call()[0], convolved(x, w, padding=window.padding) + bias)


@pytest.mark.parametrize(
    "target",
    [
        "numpy",
        pytest.param("onnxruntime", marks=pytest.mark.needs("onnx", "onnxruntime")),
    ],
)
def test_calibrating_fits_each_rate_of_a_target(target, monkeypatch):
    def measure(target, layers, keep):
        for layer in layers:
            keep(layer, dict.fromkeys(layer.forms(target), 1e-3))

    monkeypatch.setattr(calibrate, "measure", measure)
    cautious = profile.rates_for(target, "cautious")
    calibrate.calibrate([target], None, 8)
    fitted = profile.read(profile.own_profile())[target]
    assert fitted.keys() == cautious.keys() and fitted != cautious


def test_a_profile_changes_the_choice(tmp_path):
    path = tmp_path / "slow-transforms.json"
    path.write_text(json.dumps({"version": 1, "rates": {"numpy": {"transform": 1e-6}}}))
    assert "winograd-f4x3" in chosen(profile="cautious") - chosen(profile=path)
    profile.cache_folder().mkdir()
    path.rename(profile.own_profile())
    assert "winograd-f4x3" not in chosen()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 9, "rates": {}}',
        '{"version": 1, "rates": {"a": {"b": -1}}}',
    ],
)
def test_a_bad_profile_is_an_error(tmp_path, text):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(eqsat.Error, match=r"p\.json"):
        chosen(profile=tmp_path / "p.json")


def test_a_cpu_without_a_profile_gets_the_one_for_its_vectors(monkeypatch):
    for family, name in [
        ("intel-6.60-avx2", "avx2"),
        ("amd-99-avx512", "avx512"),
        ("aarch64", "cautious"),
    ]:
        monkeypatch.setattr(profile, "host_family", lambda family=family: family)
        assert profile.rates_for("iree") == profile.rates_for("iree", name)
    assert profile.rates_for("iree", "avx2") != profile.rates_for("iree", "cautious")
