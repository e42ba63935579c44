"""A stand-in generates the tokens that `transformers` does, and so does its folder."""

import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("torch", "iree", "transformers")
LONG = {"max_new_tokens": 14, "min_new_tokens": 14}


def rare(*names):
    return [pytest.param(name, marks=pytest.mark.long) for name in names]


def assert_same_tokens(lm, model, seed=0, **options):
    import torch

    found = []
    for each in (lm, model):
        torch.manual_seed(seed)
        found.append(each.generate(**options).tolist())
    assert found[0] == found[1]


def _decodes_in_every_way(lm, model):
    from whole_models import prompts

    one, batch = prompts(5), prompts(9, 2, 6)
    assert_same_tokens(lm, model, **one, max_new_tokens=90, min_new_tokens=90)
    assert_same_tokens(lm, model, **prompts(300), **LONG)
    assert_same_tokens(lm, model, **batch, **LONG, repetition_penalty=1.3)
    assert_same_tokens(lm, model, **batch, **LONG, num_beams=3, num_return_sequences=2)
    assert_same_tokens(lm, model, **batch, **LONG, do_sample=True, top_p=0.9)
    assert_same_tokens(lm, model, **one, **LONG, use_cache=False)
    np.testing.assert_allclose(lm(**one).logits, model(**one).logits, atol=1e-3)


def _streams_stops_and_goes_on(lm, model):
    import torch
    import transformers as hf
    from whole_models import prompts

    class Streamer(list):
        put, end = list.append, lambda self: None

    one, stop = prompts(5), hf.StoppingCriteriaList([hf.MaxLengthCriteria(9)])
    ids = lm.generate(**one, **LONG, streamer=(seen := Streamer()))
    assert [x.item() for x in seen[1:]] == ids[0, 5:].tolist()
    assert_same_tokens(lm, model, **one, **LONG, stopping_criteria=stop)
    first = lm.generate(**one, **LONG, return_dict_in_generate=True)
    chat = torch.cat([first.sequences, prompts(4)["input_ids"]], 1)
    wanted = model.generate(chat, **LONG).tolist()
    for cache in (copy.deepcopy(first.cache), first.cache):
        assert lm.generate(chat, cache=cache, **LONG).tolist() == wanted
        assert cache.get_seq_length() == len(wanted[0]) - 1


def _survives_mistakes_and_crowds(lm, model):
    import torch
    from whole_models import prompts

    for inputs, message in [
        (prompts(321), "321 tokens, but the model's context is 320"),
        ({"input_ids": torch.tensor([[5, 96]])}, "holds the token 96"),
        ({**prompts(3), "pixels": 1}, "there is no input 'pixels'"),
    ]:
        with pytest.raises(eqsat.Error, match=message):
            lm(**inputs)
    each = [prompts(n) for n in range(2, 10)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: lm.generate(**x, **LONG).tolist(), each)
    assert [*found] == [model.generate(**x, **LONG).tolist() for x in each]


#: No import of eqsat or of PyTorch can succeed.
BARE = """
import json, sys
sys.modules.update(dict.fromkeys(["eqsat", "torch", "transformers"]))
import chat
model, ids = chat.load(threads=2), json.loads(sys.argv[1])
options = {"max_new_tokens": 14, "min_new_tokens": 14}
drawn = [model.generate(ids, do_sample=True, seed=n, **options).tolist() for n in (1, 1, 2)]
assert drawn[0] == drawn[1] != drawn[2]
print(model.generate(ids, **options).tolist())
"""


def _ships(lm, model, folder):
    from whole_models import prompts

    lm.save(folder / "chat")
    ids = prompts(6)["input_ids"]
    line = [sys.executable, "-c", BARE, json.dumps(ids.tolist())]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == model.generate(ids, **LONG).tolist()
    assert (
        folder / "chat/weights.bin"
    ).stat().st_size < 1.3 * 2 * model.num_parameters()
    again = eqsat.load_compiled(folder / "chat")
    assert isinstance(again, type(model))
    assert_same_tokens(again, model, **prompts(4, 7), **LONG, num_beams=2)


def test_a_language_model(tmp_path):
    """It is one test, since compiling takes most of the time."""
    import torch
    from whole_models import decoder

    lm = eqsat.compile(model := decoder("llama"))
    assert not lm.notes
    with torch.no_grad():
        _decodes_in_every_way(lm, model)
        _streams_stops_and_goes_on(lm, model)
        _survives_mistakes_and_crowds(lm, model)
        _ships(lm, model, tmp_path)


@pytest.mark.parametrize(
    "name",
    rare(
        "gemma2",
        "gpt2",
        "mistral",
        "qwen3",
        "phi3",
        "gpt_neox",
        "opt",
        "bloom",
        "falcon",
    ),
)
def test_each_family_of_decoders(name):
    from whole_models import decoder, prompts

    lm = eqsat.compile(model := decoder(name))
    assert_same_tokens(lm, model, **prompts(9, 2, 6), **LONG)
    assert_same_tokens(lm, model, **prompts(1), **LONG, num_beams=2)
    assert not lm.notes


@pytest.mark.parametrize("name", ["t5", *rare("bart")])
def test_an_encoder_and_a_decoder(name, tmp_path):
    from whole_models import prompts, translator

    lm = eqsat.compile(model := translator(name))
    texts = prompts(9, 2, 6, left=False)
    assert_same_tokens(lm, model, **texts, **LONG, do_sample=True)
    assert_same_tokens(lm, model, **texts, **LONG, num_beams=3)
    lm.save(tmp_path / "m")
    assert_same_tokens(eqsat.load_compiled(tmp_path / "m"), model, **prompts(1), **LONG)
    assert not lm.notes


@pytest.mark.long
def test_whisper():
    import torch
    from whole_models import whisper

    lm = eqsat.compile(model := whisper())
    for beams in (1, 2):
        sound = {"input_features": torch.randn(2, 8, 40), "num_beams": beams}
        assert_same_tokens(lm, model, **sound, max_new_tokens=12)
