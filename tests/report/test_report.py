import html.parser
import json
import runpy
import subprocess

import numpy as np
import pytest
from helpers import NETWORK, command, random

import eqsat
from eqsat import ops

HOSTILE = "<img src=x>\\22\\22\\22\\0Aimport os"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def hostile():
    return eqsat.parse(f"""func.func @"{HOSTILE}"(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %0 = arith.negf %x : tensor<4xf32> loc("</td><script>{HOSTILE}":1:1)
      %1 = arith.negf %0 : tensor<4xf32> loc("</td><script>{HOSTILE}":2:1)
      %2 = math.exp %1 : tensor<4xf32> loc("</td><script>{HOSTILE}":3:1)
      return %2 : tensor<4xf32> }}""")


def test_a_transposed_convolution_says_what_won_and_what_lost():
    b = eqsat.Builder()
    w, bias = b.constant(random([64, 4, 4, 128])), b.constant(random([1, 1, 1, 64]))
    window = ops.Window((2, 2), padding=((1, 1), (1, 1)))
    y = ops.conv_transpose(b.input([1, 8, 8, 128]), w, bias, window)
    data = eqsat.optimize(b.build(y, dialect="tosa"), target="iree").report()
    places = data["functions"][0]["places"]
    [place] = [p for p in places if p["op"] == "tosa.transpose_conv2d"]
    rules = {"transpose-conv-to-conv", "transpose-conv-to-matmul"}
    [loser] = rules - set(place["rules"])
    assert {a["rule"]: a["extra_cost"] for a in place["alternatives"]}[loser] > 0
    assert sum(p["cost_after"] for p in places) == pytest.approx(data["cost_after"])


def test_the_command_writes_both_forms(tmp_path):
    page, data = tmp_path / "r.html", tmp_path / "r.json"
    done = command("opt", NETWORK, "--target=numpy", "--report", page, "--report", data)
    assert done.returncode == 0
    [function] = json.loads(data.read_text())["functions"]
    lines = NETWORK.read_text().splitlines()
    convolutions = [p for p in function["places"] if p["op"] == "tosa.conv2d"]
    assert len(convolutions) == NETWORK.read_text().count("tosa.conv2d")
    for place in convolutions:
        assert "tosa.conv2d" in lines[int(place["location"].split(":")[-2]) - 1]
        assert place["rules"] and place["alternatives"] and place["error"] > 0
    shown = Page(page.read_text())
    assert shown.tags.count("svg") == 3 and not shown.links
    assert "winograd-f4x3" in shown.text and "saturated" in shown.text


@pytest.mark.needs("chromium")
def test_text_from_the_input_stays_text_in_a_browser(tmp_path):
    eqsat.optimize(hostile()).report(tmp_path / "r.html")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--dump-dom",
    ]
    browser = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*browser, (tmp_path / "r.html").as_uri()], capture_output=True, timeout=120
    )
    shown = Page(done.stdout.decode())
    assert "@<img src=x>" in shown.text and "</td><script>" in shown.text
    assert "svg" in shown.tags and not {"img", "script"} & set(shown.tags)


def test_text_from_the_input_stays_text_in_a_notebook():
    shown = Page(eqsat.optimize(hostile())._repr_html_())
    assert "table" in shown.tags and not {"img", "script"} & set(shown.tags)


def test_text_from_the_input_is_harmless_in_source(tmp_path):
    hostile().lower(tmp_path / "model.py")
    names = runpy.run_path(str(tmp_path / "model.py"))
    assert "os" not in names
    [function] = [f for f in names.values() if "<img src=x>" in (f.__doc__ or "")]
    np.testing.assert_allclose(function(np.ones(4, np.float32)), np.e, rtol=1e-6)
