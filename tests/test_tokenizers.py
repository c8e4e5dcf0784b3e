import numpy as np
import pytest
import sentencepiece
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dist_ptb.text import reading, tokenizers
from dist_ptb.text.tokenizers import SpacedCharacters, Words
from dist_ptb.text.vocabulary import Vocabulary
from harness.samples import generated_text

TRAINING = generated_text(300) + "    indented\tcode  <unk> <eos> ▁ 春眠\u3000不覚\r暁\n\n" * 30
KINDS = ("char", "subword")
LEARNED = {kind: tokenizers.learn(kind, [TRAINING], 600) for kind in (*KINDS, "word")}
AWKWARD = [
    " ",
    "  ",
    "\n",
    "\t",
    "\r",
    "▁",
    "\u3000",
    "<unk>",
    "<eos>",
    "<0x41>",
    "w1",
    "ü9",
    "春",
    "😀",
    "\0",
    "\ufffd",
]
texts = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=30).map("".join)


@pytest.mark.parametrize("kind", KINDS)
@given(text=texts)
@example(text=TRAINING)
@settings(max_examples=300)
def test_nothing_is_lost_and_nothing_is_unknown(kind, text):
    tokenizer = LEARNED[kind]
    ids, unknown = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not unknown.any() and tokenizer.vocabulary.unknown not in ids
    assert "".join(tokenizer.decode_stream(ids[:, None])) == text


@pytest.mark.parametrize("kind", LEARNED)
def test_a_tokenizer_is_restored_from_its_file(kind):
    tokenizer = LEARNED[kind]
    restored = tokenizers.parser(kind)(tokenizer.files()[tokenizers.file_of(kind)])
    assert restored.encode(TRAINING).ids.tolist() == tokenizer.encode(TRAINING).ids.tolist()
    assert Vocabulary.from_bytes(tokenizer.files()["vocab.txt"]).words == tokenizer.vocabulary.words


def test_sentencepiece_itself_gives_the_same_ids():
    tokenizer = LEARNED["subword"]
    stock = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.files()["subwords.model"])
    lines = [*generated_text(50, seed=1).splitlines(), "    indented  x ", ""]
    assert [found.ids.tolist() for found in tokenizer.encode_lines(lines)] == stock.encode(lines, add_eos=True)


@pytest.mark.parametrize("kind", [*LEARNED, "spaced"])
@given(content=st.lists(st.sampled_from(["w1", "w22", " ", "語", "\n", "\t"])).map("".join), size=st.integers(1, 9))
def test_tokens_do_not_depend_on_where_blocks_end(kind, content, size):
    tokenizer = LEARNED.get(kind) or SpacedCharacters(Vocabulary([*"w12▁語", "<eos>", "<unk>"]))
    whole = tokenizer.encode("".join(reading.blocks(reading.Text(content)))).ids.tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BLOCK_BYTES", size)
        found = tokenizer.stream(reading.blocks(reading.Text(content), whole_lines=False))
        assert [index for ids, _ in found for index in ids] == whole


def test_words_and_the_old_characters_skip_spacing_and_blank_lines():
    assert Words.split(" a\tb \n\nc\n") == ["a", "b", "<eos>", "c", "<eos>"]
    assert SpacedCharacters.split(" a\t b \n\nc\n") == ["a", "▁", "b", "<eos>", "c", "<eos>"]


@pytest.mark.parametrize("kind", KINDS)
@given(
    words=st.lists(st.sampled_from(["w1", "ü9,", "never", "春眠😀", "▁x"]), min_size=1),
    gap=st.sampled_from(AWKWARD[:2]),
)
def test_each_token_belongs_to_the_word_that_it_spells(kind, words, gap):
    tokenizer, text = LEARNED[kind], f"{gap.join(words)} \n"
    ids = tokenizer.encode(text).ids
    found, owners = tokenizer.words(text, ids)
    assert found == [*words, "<eos>"]
    assert [tokenizer.decode(ids[owners == place]).strip() for place in range(len(found))] == [*words, ""]


def test_endings_hold_the_usual_spelling_of_every_longer_word():
    tokenizer = LEARNED["subword"]
    endings = tokenizer.endings("w1\nw7 inde")
    usual = tokenizer.encode("w1\nw7 indented").ids
    assert any(np.array_equal(start, usual[:-1]) and usual[-1] in tokens for start, tokens, _ in endings)
    for start, tokens, _ in endings:
        assert all(tokenizer.decode([*start, token]).startswith("w1\nw7 inde") for token in tokens)
