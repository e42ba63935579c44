"""Today's models, as their publishers' own code builds them.

Each function gives a module and its example inputs. Those named after a hub model
download its trained weights; the others have seeded random ones. Needs `transformers`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from models import Case, calibrated
from torch import Tensor, nn


class Task(nn.Module):
    """A `transformers` model as its user calls it: tensors in, one tensor out."""

    def __init__(self, net: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net, self.call = net.float().eval(), call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.net, *inputs)


def tokens(length: int, used: int) -> tuple[Tensor, Tensor]:
    """Token ids and their mask, with padding after the first `used`."""
    mask = (torch.arange(length) < used).long().unsqueeze(0)
    return torch.randint(1000, 30000, (1, length)) * mask, mask


def classifier(net: nn.Module, size: int) -> Case:
    return calibrated(Task(net, lambda net, x: net(x).logits), (1, 3, size, size))


def distilbert() -> Case:
    """Sentiment of 128 tokens."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net = hf.AutoModelForSequenceClassification.from_pretrained(name)
    return Task(net, lambda net, ids, mask: net(ids, mask).logits), tokens(128, 100)


def dinov2() -> Case:
    """A vision transformer's embedding of an image."""
    net = hf.AutoModel.from_pretrained("facebook/dinov2-small")
    return Task(net, lambda net, x: net(x).pooler_output), (
        torch.randn(1, 3, 224, 224),
    )


def whisper() -> Case:
    """The encoder, on 30 seconds of sound: attention over 1,500 positions."""
    net = hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    mel = torch.randn(1, 80, 3000) / 2
    return Task(net, lambda net, x: net(x).last_hidden_state), (mel,)


def _smollm2() -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    )


def smollm2_prefill() -> Case:
    """The next token's logits after a prompt of 128."""

    def call(net: Any, ids: Tensor) -> Tensor:
        return net(ids, use_cache=False, logits_to_keep=1).logits

    return Task(_smollm2(), call), tokens(128, 128)[:1]


def smollm2_decode() -> Case:
    """One token against a cache of 1,024, given as keys and values for each layer."""

    def call(net: Any, ids: Tensor, *past: Tensor) -> Tensor:
        cache = hf.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        return net(ids, past_key_values=cache).logits

    past = [torch.randn(1, 3, 1024, 64) / 2 for _ in range(60)]
    return Task(_smollm2(), call), (tokens(1, 1)[0], *past)


def convnext() -> Case:
    """ConvNeXt at the "femto" size: 7x7 depthwise convolutions, LayerNorm and GELU."""
    config = hf.ConvNextConfig(
        hidden_sizes=[48, 96, 192, 384],
        depths=[2, 2, 6, 2],
        layer_scale_init_value=0.5,
        num_labels=1000,
    )
    return classifier(hf.ConvNextForImageClassification(config), 224)


def regnet() -> Case:
    """RegNetY-800MF: grouped convolutions, squeeze and excitation."""
    config = hf.RegNetConfig(
        hidden_sizes=[64, 128, 320, 768],
        depths=[1, 3, 8, 2],
        groups_width=16,
        num_labels=1000,
    )
    return classifier(hf.RegNetForImageClassification(config), 224)


MODELS: dict[str, Callable[[], Case]] = {
    build.__name__: build
    for build in (
        distilbert,
        dinov2,
        whisper,
        smollm2_prefill,
        smollm2_decode,
        convnext,
        regnet,
    )
}


def mpnet() -> Case:
    net = hf.AutoModel.from_pretrained("sentence-transformers/all-mpnet-base-v2")
    return Task(net, lambda net, ids, mask: net(ids, mask)[0]), tokens(64, 50)


def resnet50() -> Case:
    net = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Task(net, lambda net, x: net(x).logits), (torch.randn(1, 3, 224, 224),)


def wav2vec2() -> Case:
    """The letters in two seconds of sound."""
    net = hf.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Task(net, lambda net, x: net(x).logits), (torch.randn(1, 32000),)


#: No kernel and no cost was tuned on these.
UNTUNED = {build.__name__: build for build in (mpnet, resnet50, wav2vec2)}
