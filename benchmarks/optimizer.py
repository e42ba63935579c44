"""How fast eqsat itself is: on long chains of ops, and on matrix chains."""

import functools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from page import arguments, publish

import eqsat

EQSAT = [sys.executable, "-m", "eqsat", "opt", "--quiet"]


def run(*command):
    """The seconds and the peak megabytes of a command."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def transposing_chain(ops):
    plain, turned = "tensor<2x8x16xf32>", "tensor<8x16x2xf32>"
    lines = [f"func.func @main(%x0: {plain}) -> {plain} {{"]
    for i in range(ops // 4):
        lines += [
            f"%a{i} = tosa.transpose %x{i} {{perms = array<i32: 1, 2, 0>}} : ({plain}) -> {turned}",
            f"%b{i} = tosa.tanh %a{i} : ({turned}) -> {turned}",
            f"%c{i} = tosa.transpose %b{i} {{perms = array<i32: 2, 0, 1>}} : ({turned}) -> {plain}",
            f"%x{i + 1} = tosa.add %c{i}, %x{i} : ({plain}, {plain}) -> {plain}",
        ]
    return "\n".join([*lines, f"return %x{ops // 4} : {plain} }}"])


def long_chains(path, out):
    found = []
    for ops in (2_000, 20_000):
        path.write_text(transposing_chain(ops))
        found.append(run(*EQSAT, path, "-o", out))
        left = out.read_text().count("tosa.transpose")
        yield f"{ops} ops: {found[-1][0]:.1f} s and {found[-1][1]:.0f} MB, {left} transposes left"
    seconds, memory = (b / a for a, b in zip(*found, strict=True))
    yield f"ten times the ops take {seconds:.1f} times the time and {memory:.1f} times the memory"


def matrix_chain(sizes, element, filled, rng):
    """A product of matrices, grouped from the left or at random."""

    def type_(i, j):
        return f"tensor<{sizes[i]}x{sizes[j]}x{element}>"

    count, shuffled = len(sizes) - 1, rng.random() < 0.5
    arguments = ", ".join(f"%m{i}_{i + 1}: {type_(i, i + 1)}" for i in range(count))
    zero = "0.0" if element == "f32" else "0"
    lines = [
        f"func.func @main({arguments}) -> {type_(0, count)} {{",
        f"%zero = arith.constant {zero} : {element}",
    ]
    cuts = list(range(count + 1))
    while len(cuts) > 2:
        at = rng.randrange(1, len(cuts) - 1) if shuffled else 1
        i, k, j = cuts[at - 1], cuts.pop(at), cuts[at]
        lines.append(f"%e{k} = tensor.empty() : {type_(i, j)}")
        lines.append(
            f"%f{k} = linalg.fill ins(%zero : {element}) outs(%e{k} : {type_(i, j)}) -> {type_(i, j)}"
        )
        operands = f"ins(%m{i}_{k}, %m{k}_{j} : {type_(i, k)}, {type_(k, j)}) outs(%{'ef'[filled]}{k} : {type_(i, j)})"
        lines.append(f"%m{i}_{j} = linalg.matmul {operands} -> {type_(i, j)}")
    return "\n".join([*lines, f"return %m0_{count} : {type_(0, count)} }}"])


def fewest_multiplications(sizes):
    @functools.cache
    def best(i, j):
        splits = (
            best(i, k) + best(k, j) + sizes[i] * sizes[k] * sizes[j]
            for k in range(i + 1, j)
        )
        return min(splits, default=0)

    return best(0, len(sizes) - 1)


def multiplications(text):
    shapes = re.findall(
        r"linalg.matmul.*? : tensor<(\d+)x(\d+)x\w+>, tensor<\d+x(\d+)x", text
    )
    return sum(int(m) * int(k) * int(n) for m, k, n in shapes), len(shapes)


def matrix_chains(count):
    rng, ratios, times = random.Random(0), [], []
    for _ in range(count):
        low, high = rng.choice([(1, 20), (2, 100), (10, 300), (50, 100)])
        sizes = [rng.randint(low, high) for _ in range(2 + rng.choice([5, 20, 40, 40]))]
        text = matrix_chain(sizes, rng.choice(["f32", "i32"]), rng.random() < 0.5, rng)
        start = time.perf_counter()
        result = eqsat.optimize(eqsat.parse(text))
        times.append(time.perf_counter() - start)
        if "dropped reorder-matmuls" in str(result):
            continue
        found, matmuls = multiplications(str(result.module))
        ratios.append(
            found / fewest_multiplications(sizes)
            if matmuls == len(sizes) - 2
            else float("inf")
        )
    yield (
        f"{count} chains of up to 40 matmuls, in at most {max(times):.1f} s: validation"
        f" refuses the new grouping of {count - len(ratios)}, and the others have at worst"
        f" {max(ratios):.3f} times the fewest multiplications"
    )


def main():
    args = arguments(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        lines = [*long_chains(Path(folder, "chain.mlir"), Path(folder, "out.mlir"))]
    lines += matrix_chains(12)
    publish(args, "optimizer", "\n".join(f"- {line}" for line in lines))


if __name__ == "__main__":
    main()
