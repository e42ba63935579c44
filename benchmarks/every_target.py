"""Optimize both exports of models for every target, and hold the results to PyTorch's.

MLIR verifies each output, NumPy runs it, and IREE compiles and runs those for `iree`.
A name with a slash is a pretrained image classifier from Hugging Face, and needs
`transformers`.
"""

import argparse
from pathlib import Path

import models
import torch
from corpus import FOLDER, Model, mlir_opt

import eqsat
from eqsat.targets import TARGETS
from eqsat.targets.iree import backend as iree


class Logits(torch.nn.Module):
    def __init__(self, name):
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.classifier = AutoModelForImageClassification.from_pretrained(name)

    def forward(self, image):
        return self.classifier(image).logits


def registered(name):
    if "/" not in name:
        return name
    models.MODELS[name.replace("/", "_")] = lambda: (
        Logits(name).eval(),
        (torch.randn(1, 3, 224, 224),),
    )
    return name.replace("/", "_")


def check(model, dialect, target):
    result = eqsat.optimize(eqsat.load(model.path(dialect)), target=target)
    text = str(result.module).encode()
    mlir_opt(text, "-o", "-", "--mlir-elide-resource-strings-if-larger=1")
    if target != "portable" and b"tosa." in text:
        raise SystemExit(f"{model.name}: a TOSA op is left")
    model.checked(lambda: eqsat.parse(text).run(*model.inputs))
    if target == "iree":
        model.on_iree(*model.compiled([(text, iree.TILING)]))
    gain = result.cost_before / result.cost_after
    print(
        f"{model.name} {dialect} {target}: right; estimated {gain:.2f}x",
        *result.notes,
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=list(models.MODELS), metavar="MODEL"
    )
    parser.add_argument(
        "--models", type=Path, default=FOLDER, help="where exports are kept"
    )
    args = parser.parse_args()
    for name in args.names:
        model = Model(registered(name), args.models)
        for dialect in models.DIALECTS:
            for target in (name for name, t in TARGETS.items() if not t.format):
                check(model, dialect, target)


if __name__ == "__main__":
    main()
