"""Make a trained model faster within a budget of error, and time it beside PyTorch."""

import os
import statistics
import time
from pathlib import Path

import torch
import transformers as hf

import eqsat

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = Path(__file__).with_name("sentences.txt").read_text().splitlines()


def trained():
    model, tokenizer = (
        x.from_pretrained(NAME) for x in (hf.AutoModel, hf.AutoTokenizer)
    )
    print(f"Compiling {NAME} within an error of 3%. That takes a minute or two.")
    return model, [tokenizer(text).input_ids for text in TEXTS]


def built_in():
    """It has the same shape, and takes each byte for a token."""
    print(
        f"{NAME} cannot be downloaded, so a built-in model with random weights stands in."
    )
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    return hf.BertModel(hf.BertConfig(vocab_size=256, **sizes)), [
        [*text.encode()] for text in TEXTS
    ]


def milliseconds(models, ids):
    times = [[] for _ in models]
    for _ in range(15):
        for model, taken in zip(models, times, strict=True):
            start = time.perf_counter()
            model(ids)
            taken.append(1e3 * (time.perf_counter() - start))
    return map(statistics.median, times)


@torch.no_grad()
def main():
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        model, samples = trained()
    except OSError:
        model, samples = built_in()
    fast = eqsat.compile(model.eval(), max_error=0.03, samples=samples, threads=1)
    print(fast)
    torch.set_num_threads(1)
    ids = torch.tensor([[token for each in samples for token in each][:128]])
    before, after = milliseconds([model, fast], ids)
    print(
        f"128 tokens on one thread: {before:.0f} ms in PyTorch, {after:.0f} ms now"
        f" ({before / after:.1f}x), at an error of {fast.error:.1%}"
    )


if __name__ == "__main__":
    main()
