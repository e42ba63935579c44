"""Files as other tools and other versions write them."""

import gzip
import importlib.util
import io

import numpy as np
import pytest
from helpers import optimized, run

import eqsat

T = "tensor<2xf32>"


def function(line):
    return f"func.func @main(%x: {T}, %y: {T}) -> {T} {{\n{line}\nreturn %r : {T}\n}}"


def test_many_globals_are_not_deep():
    line = "memref.global @g{} : memref<2xf32>{}= dense<1.0>"
    text = "\n".join(line.format(i, " " * (i % 2)) for i in range(500))
    assert str(eqsat.parse(text)).count("memref.global") == 500


def test_comparisons_in_affine_sets_are_no_brackets():
    sets = "".join(f"#s{i} = affine_set<(d) : (d <= {i})>\n" for i in range(300))
    assert "func.func" in str(eqsat.parse(sets + "func.func private @f()"))
    deep = "affine_set<(d) : (d >= 0)>, [" * 300
    with pytest.raises(eqsat.Error, match=":2: nested more than 200"):
        eqsat.parse(f"\nmodule attributes {{a.b = [{deep}")


def checkpoint():
    file = io.BytesIO()
    np.savez(file, np.arange(1000))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (checkpoint(), "PyTorch checkpoint"),
        (gzip.compress(b"module {}"), "compressed"),
        (b"\x89PNG\r\n\x1a\n\0\0" + b"<" * 1000, "binary"),
        (b"\x80\x02}q\x00(" + b"(" * 1000, "binary"),
    ],
    ids=["zip", "gzip", "image", "pickle"],
)
def test_a_file_that_is_not_mlir_is_told_so(data, kind):
    with pytest.raises(eqsat.Error, match=f"model: this is not MLIR: .*{kind}"):
        eqsat.parse(data, "model")


def test_utf_16_as_powershell_redirects_it():
    text = function(f"%r = arith.addf %x, %y : {T}")
    assert str(eqsat.parse(text.encode("utf-16"))) == str(eqsat.parse(text))


@pytest.mark.parametrize(
    "spelling",
    [
        'tosa.maximum %x, %y {nan_mode = "IGNORE"}',
        '"tosa.maximum"(%x, %y) <{nan_mode = "IGNORE"}>',
        "tosa.maximum %x, %y {nan_mode = IGNORE}",
    ],
)
def test_every_spelling_of_a_nan_mode(spelling):
    text = function(f"%r = {spelling} : ({T}, {T}) -> {T}")
    assert run(text, np.float32([np.nan, 1]), np.float32([2, 0])).tolist() == [2, 1]


def test_the_older_spelling_of_a_rounding_mode():
    text = """func.func @main(%x: i32, %m: i32, %s: i8) -> i32 {
      %r = tosa.apply_scale %x, %m, %s {rounding_mode = "DOUBLE_ROUND"} : (i32, i32, i8) -> i32
      return %r : i32\n}"""
    # 1/4 rounds to 1/2, and then to 1.
    assert run(text, np.int32(1), np.int32(1 << 30), np.int8(32)) == 1


def test_tosa_before_its_first_version_gets_a_hint():
    text = function(f"%r = tosa.mul %x, %y {{shift = 0 : i8}} : ({T}, {T}) -> {T}")
    with pytest.raises(eqsat.Error, match=r"(?s):2:.*older version of TOSA"):
        eqsat.parse(text)


def test_an_attribute_that_the_parser_would_drop_is_refused():
    line = f'%r = "arith.addf"(%x, %y) <{{saturate = true}}> : ({T}, {T}) -> {T}'
    with pytest.raises(eqsat.Error, match=r"arith\.addf has an attribute saturate"):
        eqsat.parse(function(line))
    assert eqsat.parse(function(line.replace("true", "false")))
    assert eqsat.parse(function(f"// {line}\n%r = arith.addf %x, %y : {T}"))


IREE_INPUT = f"""util.func private @twice(%x: {T}) -> {T} {{
  %a = tosa.reverse %x {{axis = 0 : i32}} : ({T}) -> {T}
  %b = tosa.reverse %a {{axis = 0 : i32}} : ({T}) -> {T}
  %r = tosa.add %b, %b : ({T}, {T}) -> {T}
  util.return %r : {T}
}}
util.func public @main(%x: {T}, %y: {T}) -> {T} {{
  %a = util.call @twice(%x) : ({T}) -> {T}
  %r = tosa.maximum %a, %y {{nan_mode = IGNORE}} : ({T}, {T}) -> {T}
  util.return %r : {T}
}}"""


NEWER = IREE_INPUT.replace("{axis = 0 : i32}", "axis(0)").replace(
    "{nan_mode = IGNORE}", "nan_mode<IGNORE>"
)
GLOBAL = f"util.global private @w : {T}\n"


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        pytest.param(GLOBAL + NEWER, "util", marks=pytest.mark.needs("iree")),
        (IREE_INPUT, "func"),
    ],
    ids=["newer", "older"],
)
def test_irees_functions_are_optimized(text, dialect):
    after = optimized(text, validate=True)
    assert after.count(f"{dialect}.func") == 2
    assert "tosa.reverse" not in after
    assert run(after, np.float32([np.nan, 1]), np.float32([5, 0])).tolist() == [5, 2]


def test_a_mistake_in_irees_dialect_is_named():
    with pytest.raises(eqsat.Error, match=r":9:.*undeclared SSA value"):
        eqsat.parse(IREE_INPUT.replace("%a, %y", "%a, %z"))


def test_without_iree_its_other_ops_get_a_hint(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(eqsat.Error, match="`iree` extra"):
        eqsat.parse(GLOBAL + IREE_INPUT)


@pytest.mark.parametrize("target", ["portable", "numpy", "iree"])
def test_a_splat_past_any_memory_passes_through(target):
    huge = "tensor<4000000000x4000000000x4000000000xf32>"
    text = f"""func.func @main(%x: {huge}) -> {huge} {{
      %a = arith.constant dense<2.0> : {huge}
      %b = arith.mulf %x, %a : {huge}
      %c = arith.mulf %b, %a : {huge}
      return %c : {huge}\n}}"""
    assert optimized(text, target=target, validate=True) == str(eqsat.parse(text))
