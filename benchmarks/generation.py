"""`generate()` on SmolLM2 beside llama.cpp, its shipped folder, and Whisper beside CTranslate2."""

import functools
import json
import subprocess
import sys
import time

import llamacpp
import numpy as np
import published
import rivals
import torch
import trained
import transformers as hf
from page import arguments, publish, table

import eqsat

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, NEW, LONG = 192, 32, 2000
#: Each of llama.cpp's kinds of weights, and the budget that is set against it.
KINDS = {"BF16": None, "Q8_0": 0.03}
#: It prints the seconds until the model is open, and the peak of its memory.
_BARE = """
import sys, time
start = time.perf_counter()
sys.modules.update(dict.fromkeys(["eqsat", "torch", "transformers"]))
{opening}
seconds = time.perf_counter() - start
{using}
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print([seconds, int(peak) * 1024])
"""


def shipped(model, kind):
    """The folder, and the mean KL divergence from the model on texts that chose nothing."""
    texts, budget = [text[:500] for text in trained.passages()], KINDS[kind]
    samples = texts[: trained.CALIBRATION] if budget else None
    start = time.perf_counter()
    lm = eqsat.compile(model, threads=1, max_error=budget, samples=samples)
    print(kind, f"{time.perf_counter() - start:.0f} s", lm, sep="\n", file=sys.stderr)
    lm.save(folder := rivals.FOLDER / f"smollm2_{kind.lower()}")
    tokenizer, divergences = hf.AutoTokenizer.from_pretrained(NAME), []
    for text in texts[trained.CALIBRATION :: 2]:
        tokens = tokenizer(text, return_tensors="pt")
        got, want = (m(**tokens).logits.double().log_softmax(-1) for m in (lm, model))
        divergences.append((want.exp() * (want - got)).sum(-1).mean())
    if not budget:
        options = {"input_ids": tokens.input_ids[:, :20], "max_new_tokens": 40}
        assert lm.generate(**options).equal(model.generate(**options))
    return folder, float(np.mean(divergences))


def on_eqsat(folder, threads):
    """As `llamacpp.opened`."""
    lm = eqsat.load_compiled(folder, threads=threads)
    lm.generation_config.eos_token_id, cache = None, hf.DynamicCache()

    def generate(kept, prompt, new):
        cache.crop(kept - cache.get_seq_length())
        ids = torch.arange(1000, 1000 + kept + prompt)[None]
        lm.generate(ids, max_new_tokens=new, do_sample=False, cache=cache)

    return generate


def rates(ways):
    """Tokens a second: reading, and writing after the prompt."""
    tasks = {"read": (0, PROMPT, 1), "write": (PROMPT, 1, NEW)}
    for generate in ways.values():
        generate(*tasks["read"])
    calls = {(w, t): functools.partial(ways[w], *tasks[t]) for w in ways for t in tasks}
    t = rivals.timed(calls, 0, 5)
    return {way: (PROMPT / t[way, "read"], NEW / t[way, "write"]) for way in ways}


def late_rates(ways):
    for generate in ways.values():
        generate(0, LONG, 1)
    calls = {way: functools.partial(ways[way], LONG, 1, NEW // 2) for way in ways}
    return {way: NEW // 2 / t for way, t in rivals.timed(calls, 0, 3).items()}


def bandwidth():
    """The bytes a second at which NumPy reads a large array."""
    array = np.ones(1 << 25, np.int64)
    return array.nbytes / rivals.timed({"read": array.max}, 0.5)["read"]


def _cell(ours, theirs):
    return f"{ours:.0f}, {theirs:.0f} ({ours / theirs:.2f}x)"


def row(model, kind, source):
    folder, divergence = shipped(model, kind)
    found = {}
    for threads, label in ((1, ""), (2, ", two threads")):
        ways = {
            "eqsat": on_eqsat(folder, threads),
            "llama": llamacpp.opened(source, kind, threads),
        }
        ours, theirs = rates(ways).values()
        for i, task in enumerate(("Reading", "Writing")):
            found[task + label] = _cell(ours[i], theirs[i])
        if threads == 1:
            stored = (folder / "weights.bin").stat().st_size
            read = stored - 2 * model.get_input_embeddings().weight.numel()
            share = read * ours[1] / bandwidth()
            found[f"Writing after {LONG:,}"] = _cell(*late_rates(ways).values())
    found |= {"Of the bandwidth": f"{share:.0%}", "KL divergence": f"{divergence:.4f}"}
    print(kind, found, file=sys.stderr, flush=True)
    return found


def _bare(opening, using=""):
    line = [sys.executable, "-c", _BARE.format(opening=opening, using=using)]
    runs = (subprocess.check_output(line, cwd=rivals.FOLDER) for _ in range(3))
    return min(map(json.loads, runs))


def folder_line(model):
    size = sum(x.stat().st_size for x in (rivals.FOLDER / "smollm2_bf16").rglob("*"))
    using = (
        f"model.generate([list(range(1000, {1000 + PROMPT}))], max_new_tokens={NEW})"
    )
    ours, peak = _bare("import smollm2_bf16; model = smollm2_bf16.load()", using)
    path = rivals.exported("smollm2_prefill", *published.smollm2_prefill())
    theirs, _ = _bare(
        f"import onnxruntime; onnxruntime.InferenceSession({path.name!r})"
    )
    return (
        f"- SmolLM2's folder has {size / 1e6:.0f} MB, {size / 2 / model.num_parameters():.2f}"
        f" times its weights in bf16. Without eqsat it opens in {ours:.2f} s, where ONNX"
        f" Runtime takes {theirs:.2f} s, and generates in {peak / 1e6:.0f} MB."
    )


def whisper_line():
    import ctranslate2

    name, folder = "openai/whisper-tiny", rivals.FOLDER / "whisper-ct2"
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name).float()
    lm, sound = eqsat.compile(model, threads=1), torch.randn(1, 80, 3000) / 2
    options = {"language": "en", "task": "transcribe", "max_new_tokens": NEW}
    assert lm.generate(sound, **options).equal(model.generate(sound, **options))
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(name).convert(folder)
    rival = ctranslate2.models.Whisper(
        str(folder), compute_type="float32", intra_threads=1
    )
    end, view = (
        model.config.eos_token_id,
        ctranslate2.StorageView.from_array(sound.numpy()),
    )
    start = [["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]]

    def theirs():
        settings = {"beam_size": 1, "max_length": 2 * NEW, "suppress_tokens": [end]}
        return rival.generate(view, start, **settings)[0].sequences_ids[0]

    options |= {"max_new_tokens": (count := len(theirs())), "suppress_tokens": [end]}
    t = rivals.timed(
        {"ours": lambda: lm.generate(sound, **options), "theirs": theirs}, 0, 5
    )
    return (
        f"- Whisper tiny turns 30 s of sound into {count} tokens in {t['ours']:.2f} s,"
        f" {t['theirs'] / t['ours']:.2f} times as fast as CTranslate2, both in f32."
    )


@torch.no_grad()
def main():
    args = arguments(__doc__)
    names = args.names or [*KINDS, "folder", "whisper"]
    model = hf.AutoModelForCausalLM.from_pretrained(NAME).float()
    rivals.FOLDER.mkdir(parents=True, exist_ok=True)
    source = llamacpp.as_gguf(model, rivals.FOLDER / "smollm2.gguf")
    rows = {
        f"max_error={budget} and {kind}": row(model, kind, source)
        for kind, budget in KINDS.items()
        if kind in names
    }
    others = {"folder": lambda: folder_line(model), "whisper": whisper_line}
    lines = "\n".join(line() for name, line in others.items() if name in names)
    publish(
        args,
        "generation",
        *([table(rows, "eqsat and llama.cpp")] if rows else []),
        lines,
    )


if __name__ == "__main__":
    main()
