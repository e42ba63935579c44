"""A stand-in for an encoder goes wherever its model went."""

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("torch", "iree", "transformers", "sentence_transformers")
TEXTS = ["a", "the quick brown fox", "jumps over", "a lazy dog " * 9]


def test_an_encoder_takes_any_size_and_goes_into_a_pipeline(tmp_path):
    import transformers as hf
    from whole_models import bert, prompts, tokenizer

    fast = eqsat.compile(model := bert().requires_grad_(False))
    fast.save(tmp_path / "encoder")
    for each in (fast, eqsat.load_compiled(tmp_path / "encoder")):
        for inputs in (prompts(1), prompts(33, 2, 17, left=False)):
            got, want = each(**inputs), model(**inputs)
            assert type(got) is type(want)
            np.testing.assert_allclose(got.pooler_output, want.pooler_output, atol=1e-4)
    got, want = (
        hf.pipeline("feature-extraction", each, tokenizer=tokenizer())(TEXTS[1])
        for each in (fast, model)
    )
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_stand_in_has_a_report_while_its_model_lives():
    import gc

    import transformers as hf

    sizes = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 1}
    fast = eqsat.compile(model := hf.BertModel(hf.BertConfig(vocab_size=99, **sizes)))
    other = eqsat.compile(model)
    kernels = fast.result.report()["kernels"]
    assert any("layer.0" in name for kernel in kernels for name in kernel["layers"])
    del model, fast
    gc.collect()
    with pytest.raises(eqsat.Error, match="keep it in a variable"):
        _ = other.result


def test_sentences_within_a_budget(tmp_path):
    from sentence_transformers import SentenceTransformer
    from whole_models import bert, tokenizer

    for part in (bert(hidden_size=256, intermediate_size=1024), tokenizer()):
        part.save_pretrained(tmp_path / "bert")
    model = SentenceTransformer(str(tmp_path / "bert"), device="cpu")
    samples = [" ".join(TEXTS[1:] * n)[n : 30 * n] for n in range(1, 9)]
    fast = eqsat.compile(model, max_error=0.01, samples=samples)
    got, want = fast.encode(TEXTS, batch_size=3), model.encode(TEXTS)
    assert np.std(got - want) < 0.01 * want.std() and 1e-5 < fast.error < 0.01
    fast.save(tmp_path / "folder")
    again = eqsat.load_compiled(tmp_path / "folder")
    np.testing.assert_array_equal(again.encode(TEXTS, batch_size=3), got)
