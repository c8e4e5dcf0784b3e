"""An export's signatures for plain text, and the export in place of its run."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from dist_ptb.api import load, train
from dist_ptb.errors import UserError
from dist_ptb.tasks.language.graph_tokenizer import GraphTokenizer
from dist_ptb.text import reading, tokenizers
from harness.jobs import ROOT
from harness.samples import generated_text
from tests.support.marks import thorough

TEXT = (ROOT / "LICENSE").read_text() + "aaaa aaaaa  ü春眠    x\n" * 20
FRAGMENTS = [*TEXT.split()[:60], *" \t\n\u3000\x1faaü春暁▁", "  ", "\r\n", "\ufeff", "<unk>", "<eos>", "<0x41>", "🙂"]
LINES = ["w1 w7 never-seen w50", "", "  ", "w3", "ü9 w64  春", generated_text(60).replace("\n", " ")]


@pytest.mark.parametrize("kind", ["subword", "char", "word", "spaced"])
def test_the_graph_encodes_as_the_tokenizer_does(kind):
    if kind == "spaced":
        tokenizer = tokenizers.SpacedCharacters.learn([TEXT], 500, 0)
    else:
        tokenizer = tokenizers.learn(kind, [TEXT], 600)
    encode = tf.function(GraphTokenizer(tokenizer), input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    @given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join), min_size=1, max_size=8))
    @example([""])
    @example([TEXT, "a"])
    def check(texts):
        expected = [tokenizer.encode(reading.normalised(text)) for text in texts]
        ids, unknown = encode(texts)
        assert ids.to_list() == [own.ids.tolist() for own in expected]
        assert unknown.to_list() == [own.unknown.tolist() for own in expected]

    check()


@pytest.mark.parametrize("changes", [{}, thorough({"tokens": "subword", "bigram_rows": 99, "towers": 2})])
def test_an_export_answers_as_its_run_does(changes, tiny, tiny_run, tmp_path):
    run = train(**tiny | changes, max_steps=40, save_path=tmp_path / "run")["save_path"] if changes else tiny_run
    model = load(run)
    model.export(tmp_path / "out")
    served = tf.saved_model.load(str(tmp_path / "out/1")).signatures
    expected, found = list(model.score(LINES)), served["score"](text=tf.constant(LINES))
    for name in "log_prob", "words", "unknown_words":
        np.testing.assert_allclose(found[name], [getattr(score, name) for score in expected], rtol=1e-5)
    assert served["score"](text=tf.constant([""]))["log_prob"].numpy().tolist() == [0]

    prompts = ["w1 w7", "", "w3"]
    likeliest = served["next_words"](text=tf.constant(prompts))
    for prompt, words, log_probs in zip(prompts, likeliest["words"].numpy(), likeliest["log_probs"], strict=True):
        ids = [model.tokenizer.shown_tokens().index(word.decode()) for word in words]
        streams = [np.append(model.tokenizer.encode(prompt).ids, index).astype(np.int32) for index in ids]
        np.testing.assert_allclose(log_probs, [scores[-1] for scores in model.scorer.separate(streams)], atol=1e-4)
        assert len(ids) == 10 and model.vocabulary.unknown not in ids and (np.diff(log_probs) <= 0).all()

    exported = load(tmp_path / "out")
    assert [score.log_prob for score in exported.score(LINES)] == [score.log_prob for score in expected]
    assert exported.generate("w1", seed=3) == model.generate("w1", seed=3)
    assert tiny["data_path"] not in json.loads((tmp_path / "out/export.json").read_text()).values()
    with pytest.raises(UserError, match="no test text"):
        exported.evaluate()
    with (tmp_path / "out/weights.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"oops")
    with pytest.raises(UserError, match="damaged"):
        load(tmp_path / "out")
