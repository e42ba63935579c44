"""Text models that are compiled once for any batch and length."""

import functools
import sys

import numpy as np
import rivals
import torch
import trained
import transformers as hf
from huggingface_hub import hf_hub_download
from page import arguments, publish, table
from published import Task
from sentence_transformers import SentenceTransformer

import eqsat

SIZES = (1, 13), (1, 128), (1, 400), (8, 37)
#: A second program is compiled for this size alone.
FIXED = SIZES[1]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ANY = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
OPTIONS = {"threads": 1, "measure": False}


def sentences(batch, length):
    """Token ids and their mask. All but the first end in padding."""
    ids = torch.randint(1000, 30000, (batch, length))
    mask = torch.ones_like(ids)
    mask[1:, -3:] = 0
    return ids, mask


def _states(kind, name, **options):
    def call(net, ids, mask):
        return net(input_ids=ids, attention_mask=mask, **options)[0]

    return Task(kind.from_pretrained(name), call).eval()


MODELS = {
    "minilm": lambda: _states(hf.AutoModel, MINILM),
    "distilgpt2": lambda: _states(
        hf.AutoModel, "distilbert/distilgpt2", use_cache=False
    ),
    "t5's encoder": lambda: _states(hf.T5EncoderModel, "google-t5/t5-small"),
}


def _timed(ways, inputs, args):
    calls = {way: functools.partial(run, *inputs) for way, run in ways.items()}
    return rivals.timed(calls, args.seconds / 2)


def _lead(t):
    return min(t["ONNX Runtime"], t["OpenVINO"]) / t["eqsat"]


def any_size(name, args):
    model, example, shapes = MODELS[name](), sentences(2, 64), {"inputs": (ANY, ANY)}
    # PyTorch's exporter fails on T5's fused attention, and spells that out anyway.
    (plain := MODELS[name]()).net.set_attn_implementation("eager")
    path = rivals.exported(f"any-{name[:6]}", plain, example, dynamic_shapes=shapes)
    fast = eqsat.compile(model, *example, dynamic_shapes=shapes, **OPTIONS)
    print(name, fast, sep="\n", file=sys.stderr)
    ways, found = {"eqsat": fast} | rivals.in_f32(path), {}
    for batch, length in SIZES:
        inputs = sentences(batch, length)
        rivals.require_close(name, [fast(*inputs)], ways["ONNX Runtime"](*inputs))
        found[f"{batch} by {length}"] = _lead(_timed(ways, inputs, args))
    fixed = eqsat.compile(model, *(inputs := sentences(*FIXED)), **OPTIONS)
    t = _timed({"any": fast, "fixed": fixed}, inputs, args)
    return found | {"Of its speed at a fixed size": t["fixed"] / t["any"]}


def int8_file(args):
    """The publisher's own, on IREE and on ONNX Runtime."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids, mask = sentences(*FIXED)
    inputs = ids, mask, torch.zeros_like(ids)
    fast = eqsat.compile(path, *inputs, target="iree", **OPTIONS)
    t = _timed({"eqsat": fast, "theirs": rivals.on_onnxruntime(path)}, inputs, args)
    return f'MiniLM\'s int8 file, with `target="iree"`: {t["theirs"] / t["eqsat"]:.2f} times as fast as on ONNX Runtime.'


def encoding(args):
    """The rivals get the batches that `encode` would make, and pool in NumPy."""
    text = " ".join(trained.passages())
    texts = [*dict.fromkeys(x for x in text.split(". ") if len(x) > 20)][:256]
    model = SentenceTransformer(MINILM, device="cpu")
    shapes = {"inputs": (ANY, ANY)}
    path = rivals.exported(
        "any-minilm", MODELS["minilm"](), sentences(2, 64), dynamic_shapes=shapes
    )

    def encode(run):
        ordered, found = sorted(texts, key=len, reverse=True), []
        for i in range(0, len(texts), 32):
            options = {"padding": True, "truncation": True, "return_tensors": "np"}
            batch = model.tokenizer(ordered[i : i + 32], max_length=256, **options)
            states = run(batch.input_ids, batch.attention_mask)[0]
            sums = np.einsum("btc,bt->bc", states, batch.attention_mask.astype("f"))
            found.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        return found

    fast = eqsat.compile(model, threads=1)
    rivals.require_close(
        "encode", [fast.encode(texts[:32])], [model.encode(texts[:32])]
    )
    calls = {
        n: functools.partial(encode, run) for n, run in rivals.in_f32(path).items()
    }
    t = rivals.timed(calls | {"eqsat": lambda: fast.encode(texts)}, 0, 3)
    return f"MiniLM's `encode`, on {len(texts)} sentences of mixed lengths: {_lead(t):.2f} times as fast as the faster rival."


def main():
    args, others = arguments(__doc__), {"encode": encoding, "int8": int8_file}
    names = args.names or [*MODELS, *others]
    rows = {name: any_size(name, args) for name in names if name in MODELS}
    lines = [f"- {others[name](args)}" for name in names if name in others]
    publish(args, "dynamic", *([table(rows)] if rows else []), "\n".join(lines))


if __name__ == "__main__":
    main()
