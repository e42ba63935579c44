"""Trained models with real inputs, for work on precision: random data has no outliers.

Each function gives a module and 48 samples of one shape. Calibrate on the first 32, and
judge on the rest. The text is Python's own manual, and the pictures are crops of the two
photographs in scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers as hf
from published import Task
from torch import Tensor, nn

Samples = list[tuple[Tensor, ...]]
Trained = tuple[nn.Module, Samples]
COUNT, CALIBRATION = 48, 32


def passages() -> list[str]:
    texts = (" ".join(topics[name].split()) for name in sorted(topics))
    return [text[100:2000] for text in texts if len(text) > 900][:COUNT]


def sentences(name: str, length: int) -> Samples:
    """Token ids and their masks. Every second one ends in padding."""
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [text[: 2 * length] if i % 2 else text for i, text in enumerate(passages())]
    fixed = {"padding": "max_length", "truncation": True, "max_length": length}
    batch = tokenizer(texts, return_tensors="pt", **fixed)
    return list(
        zip(batch.input_ids.split(1), batch.attention_mask.split(1), strict=True)
    )


def prompts(name: str, length: int) -> Samples:
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    return [
        (tokenizer(text, return_tensors="pt").input_ids[:, :length],)
        for text in passages()
    ]


def pictures(size: int = 224) -> Samples:
    from sklearn.datasets import load_sample_images

    photos = [
        torch.tensor(p).permute(2, 0, 1)[None] / 255
        for p in load_sample_images().images
    ]
    generator, samples = torch.Generator().manual_seed(0), []
    for index in range(COUNT):
        side, top, left = (
            int(torch.randint(n, (), generator=generator)) for n in (200, 100, 300)
        )
        crop = photos[index % 2][..., top : top + side + 120, left : left + side + 120]
        samples.append(
            ((nn.functional.interpolate(crop, size, mode="bilinear") - 0.45) / 0.225,)
        )
    return samples


def embedder(name: str, length: int = 128, **changes: Any) -> Trained:
    def mean(net: Any, ids: Tensor, mask: Tensor) -> Tensor:
        states = net(ids, mask).last_hidden_state * mask[..., None]
        return states.sum(1) / mask.sum(1, keepdim=True)

    return Task(hf.AutoModel.from_pretrained(name, **changes), mean), sentences(
        name, length
    )


def next_token(name: str, length: int = 128) -> Trained:
    def logits(net: Any, ids: Tensor) -> Tensor:
        last = net(ids, use_cache=False, logits_to_keep=1).logits
        return last - last.mean(
            -1, keepdim=True
        )  # A shift of all logits means nothing.

    return Task(hf.AutoModelForCausalLM.from_pretrained(name), logits), prompts(
        name, length
    )


def dinov2() -> Trained:
    net = hf.AutoModel.from_pretrained("facebook/dinov2-small")
    return Task(net, lambda net, x: net(x).pooler_output), pictures()


def resnet50() -> Trained:
    net = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Task(net, lambda net, x: net(x).logits), pictures()


MODELS: dict[str, Callable[[], Trained]] = {
    "minilm": lambda: embedder("sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert": lambda: embedder("distilbert/distilbert-base-uncased"),
    "dinov2": dinov2,
    "smollm2": lambda: next_token("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "resnet50": resnet50,
}
