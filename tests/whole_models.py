"""Small models of `transformers` with random weights, so that no test needs a network."""

import string

import torch
import transformers as hf

_DECODER = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 320,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_SHARED = _DECODER | {"num_key_value_heads": 2}
_ENDS = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_TWO = _ENDS | {"d_model": 32, "decoder_start_token_id": 1, "init_std": 0.3}
_TWO |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
}
DECODERS = {
    "llama": _SHARED | {"tie_word_embeddings": True},
    "gemma2": _SHARED
    | {"head_dim": 16, "sliding_window": 6, "attn_logit_softcapping": 2.0},
    "gpt2": _ENDS | {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "mistral": _SHARED | {"sliding_window": 5},
    "qwen3": _SHARED | {"head_dim": 16},
    "phi3": _SHARED,
    "gpt_neox": _DECODER,
    "opt": _DECODER | {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.2},
    "bloom": _ENDS
    | {"hidden_size": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "falcon": _DECODER,
}
SEQUENCES = {
    "t5": _ENDS
    | {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    | {"decoder_start_token_id": 0, "initializer_factor": 2.0},
    "bart": _TWO | {"max_position_embeddings": 64},
}


def _made(kind, name, settings):
    torch.manual_seed(0)
    return kind.from_config(hf.AutoConfig.for_model(name, **settings)).eval()


def decoder(name):
    """Its weights are exact in bf16, as a checkpoint's are."""
    return _made(hf.AutoModelForCausalLM, name, DECODERS[name]).bfloat16().float()


def translator(name):
    return _made(hf.AutoModelForSeq2SeqLM, name, SEQUENCES[name])


def whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 20, "max_target_positions": 40}
    tokens = {"suppress_tokens": None, "begin_suppress_tokens": None}
    return _made(hf.AutoModelForSpeechSeq2Seq, "whisper", _TWO | sizes | tokens)


def bert(**sizes):
    return _made(hf.AutoModel, "bert", _DECODER | {"num_hidden_layers": 1} | sizes)


def tokenizer():
    letters = [*string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *letters]
    vocabulary = {word: i for i, word in enumerate(words)}
    return hf.BertTokenizer(
        vocab=vocabulary, model_input_names=["input_ids", "attention_mask"]
    )


def save_under_published_names():
    names = (
        "sentence-transformers/all-MiniLM-L6-v2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    for name, model in zip(names, (bert(), decoder("llama")), strict=True):
        model.save_pretrained(name)
        tokenizer().save_pretrained(name)


def prompts(*lengths, left=True):
    ids = torch.randint(3, 96, (len(lengths), max(lengths)))
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if left else mask
    return {"input_ids": ids * mask, "attention_mask": mask}
