import gzip
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.errors import UserError
from dist_ptb.tasks.language import corpus_cache
from dist_ptb.tasks.language.corpus import Encoder
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.stored_ids import StoredIds
from dist_ptb.tasks.language.windows import Windows
from dist_ptb.tasks.language.word_sets import GroupSets, WordSets
from dist_ptb.text import reading
from harness.samples import generated_text

CLEAN = generated_text(200)
SAVINGS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "converted twice": CLEAN.replace("\n", "\r\r\n").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
}


def load(tmp_path, content, name="text.txt", **settings):
    (tmp_path / name).write_bytes(content)
    return load_corpus(LanguageSettings(data_path=str(tmp_path / name), **settings))


@pytest.mark.parametrize("tokens", ["word", "char", "subword"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_ids(tmp_path, saving, tokens):
    found, clean = (load(tmp_path, content, tokens=tokens) for content in (SAVINGS[saving], CLEAN.encode()))
    assert found.fingerprint == clean.fingerprint
    assert found.splits["train"].tolist() == clean.splits["train"].tolist()


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("utf-16", "line 1.*--encoding=utf-16[.]"),
        ("utf-16-le", "line 1.*--encoding=utf-16-le"),
        ("cp1252", "line 3.*with --encoding[.]$"),
        ("gbk", "line 3.*with --encoding[.]$"),
    ],
)
def test_another_encoding_names_the_flag_and_guesses_nothing(tmp_path, encoding, message):
    content = "a\nb\nü\n" + CLEAN
    with pytest.raises(UserError, match=f"text.txt, {message}"):
        load(tmp_path, content.encode(encoding))
    clean = load(tmp_path, gzip.compress(content.encode()), "text.txt.gz")
    assert load(tmp_path, content.encode(encoding), encoding=encoding).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a.txt", "empty"),
        (b"\n \n", "a.txt", "empty"),
        (b"\x7fELF\0\0", "a.txt", "binary"),
        (b"two words", "a.txt", "only 10 bytes"),
        (gzip.compress(CLEAN.encode())[:300], "a.gz", "Cannot read"),
        (b"x" * 12_000_000, "a.txt", "limited to 10,000,000"),
    ],
    ids=range(6),
)
def test_bad_files_are_refused(tmp_path, content, name, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content, name)


@pytest.mark.parametrize(
    "names",
    ["train.txt dev.txt test.txt", "wiki.train.tokens wiki.valid.tokens wiki.test.tokens", "Train.TXT val test"],
)
def test_usual_names_and_unseen_words(tmp_path, names):
    with pytest.raises(UserError, match="no training split"):
        load_corpus(LanguageSettings(data_path=str(tmp_path)))
    for name, content in zip(names.split(), ["a b a\nb a once\n", "b new\n", "a\n"], strict=True):
        (tmp_path / name).write_text(content)
    corpus = load_corpus(LanguageSettings(data_path=str(tmp_path), tokens="word"))
    assert corpus.vocabulary.words == ["a", "<eos>", "b", "<unk>"]
    assert corpus.splits["valid"].tolist() == [2, 3, 1]
    assert corpus.unknown == {"train": 1, "valid": 1, "test": 0}


def test_legacy_text_holds_out_the_tail(tmp_path):
    corpus = load(tmp_path, generated_text(2000).encode(), min_count=1, legacy_text=True)
    words = [corpus.vocabulary.words[i] for split in ("train", "valid", "test") for i in corpus.splits[split]]
    assert words == generated_text(2000).replace("\n", " <eos> ").split()
    for split in "valid", "test":
        assert len(corpus.splits[split]) == pytest.approx(0.05 * len(words), abs=15)
        assert corpus.splits[split][-1] == corpus.vocabulary.end


def test_the_cache_survives_a_race_and_notices_an_edit(tmp_path, monkeypatch):
    encodings, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *given: encodings.append(1) or encode(*given))
    path = tmp_path / "text.txt"
    path.write_text(generated_text(5000, seed=9), encoding="utf-8")
    with ThreadPoolExecutor(4) as pool:
        racers = list(pool.map(load_corpus, [LanguageSettings(data_path=str(path)) for _ in range(4)]))
    assert len({(racer.fingerprint, racer.splits["train"].tobytes()) for racer in racers}) == len(encodings) == 1
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"w1 ", b"w2 ", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_corpus(LanguageSettings(data_path=str(path))).fingerprint != racers[0].fingerprint


@given(content=st.text("ab\r\n", max_size=30), size=st.integers(1, 9))
def test_lines_do_not_depend_on_where_reads_end(tmp_path_factory, content, size):
    path = tmp_path_factory.mktemp("blocks") / "text"
    path.write_bytes(content.encode())
    whole = "".join(reading.blocks(path))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BLOCK_BYTES", size)
        assert "".join(reading.blocks(path)) == whole
    if "\n" in content:
        assert whole.count("\n") == content.count("\n") + (not content.endswith("\n"))


@pytest.mark.parametrize("seed", [None, 3])
def test_ids_on_disk_give_the_windows_of_ids_in_memory(tmp_path, seed):
    ids = np.random.default_rng(0).integers(1000, size=9001, dtype=np.int32)
    (tmp_path / "ids").write_bytes(bytes(40) + ids.tobytes() + bytes(40))
    stored, held = (Windows(x, 3, 7, seed) for x in (StoredIds(tmp_path / "ids", range(10, 9011)), ids))
    for index in [*range(3 * held.per_epoch), 5, 900, 2]:
        assert stored.with_previous(index).tolist() == held.with_previous(index).tolist()


def test_a_long_training_split_stays_on_disk(tmp_path, monkeypatch):
    held = load(tmp_path, CLEAN.encode()).splits["train"]
    monkeypatch.setattr(corpus_cache, "MOST_IDS_IN_MEMORY", 10)
    stored = load(tmp_path, CLEAN.encode()).splits["train"]
    assert isinstance(stored, StoredIds) and stored[:].tolist() == held.tolist()


def test_too_little_text_is_refused_with_the_numbers():
    with pytest.raises(UserError, match=r"has 100 tokens.*need 1,152"):
        Windows(np.zeros(100, np.int32), 32, 35)


def test_word_sets_hold_the_batch_and_know_each_words_chance():
    random = np.random.default_rng(0)
    ids = (random.zipf(1.2, 200_000) % 3000).astype(np.int32)
    batches = [Windows(ids, 8, 20)[index] for index in range(1000)]
    sets, drawn = WordSets(Windows(ids, 8, 20), 1000, np.bincount(ids), 100), np.zeros(3000)
    for batch in batches:
        words, places = sets.choose(batch, random)
        assert len(set(words)) == sets.size and (words[places] == batch).all()
        drawn[words] += 1 / len(batches)
    for group in np.split(np.arange(3000), [30, 100, 300, 1000]):
        assert drawn[group].mean() == pytest.approx(np.exp(sets.log_chance[group]).mean(), rel=0.12)


def test_each_group_has_a_set_that_does_not_grow_with_the_batch():
    random = np.random.default_rng(0)
    ids = (random.zipf(1.2, 400_000) % 3000).astype(np.int32)
    windows, groups = Windows(ids, 32, 20), [range(start, start + 8) for start in range(0, 32, 8)]
    sets, drawn = GroupSets(windows, 500, np.bincount(ids), 100, groups), np.zeros(3000)
    assert sets.size == pytest.approx(WordSets(Windows(ids, 8, 20), 2000, np.bincount(ids), 100).size, abs=32)
    for batch in map(windows.__getitem__, range(500)):
        union, in_union, places, in_sets = sets.choose(batch, random)
        assert len(set(union)) == len(union) < 2.5 * sets.size and (union[in_union] == batch).all()
        for words, rows in zip(union[places], groups, strict=True):
            assert len(set(words)) == sets.size and (words[in_sets[rows]] == batch[rows]).all()
            drawn[words] += 1 / 2000
    for band in np.split(np.arange(3000), [30, 100, 300, 1000]):
        assert drawn[band].mean() == pytest.approx(np.exp(sets.log_chance[band]).mean(), rel=0.12)


def test_a_batch_that_the_survey_missed_gets_a_larger_set():
    ids = np.concatenate([np.zeros(500, np.int32), np.arange(500, dtype=np.int32)])
    windows = Windows(ids, 1, 99)
    sets = WordSets(windows, 2, np.bincount(ids), 0)
    words, places = sets.choose(windows[7], np.random.default_rng(0))
    assert sets.size == 32 and len(set(words)) == len(words) >= 100 and (words[places] == windows[7]).all()


@pytest.mark.parametrize("suffix", [".ids", ".json", ".tokenizer"])
@pytest.mark.parametrize("damage", ["truncated", "zeroed", "emptied", "one bit"])
def test_a_damaged_cache_is_encoded_again(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def contents():
        corpus = load(tmp_path, CLEAN.encode())
        return corpus.vocabulary.words, corpus.counts.tolist(), [ids.tolist() for ids in corpus.splits.values()]

    expected = contents()
    paths = list(tmp_path.glob(f"cache/dist_ptb/*{suffix}"))
    assert paths
    for path in paths:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        damaged = {"truncated": content[:40], "zeroed": bytes(len(content)), "emptied": b"", "one bit": content}
        path.write_bytes(damaged[damage])
    assert contents() == expected


def test_no_file_serves_two_splits(tmp_path):
    (tmp_path / "dev_forum.train.txt").write_text(CLEAN)
    corpus = load_corpus(LanguageSettings(data_path=str(tmp_path)))
    assert sum(corpus.sizes.values()) == len(CLEAN.encode())
    (tmp_path / "dev_forum.train.txt").rename(tmp_path / "train_dev.txt")
    with pytest.raises(UserError, match="could be the train or the valid split"):
        load_corpus(LanguageSettings(data_path=str(tmp_path)))


@pytest.mark.parametrize("bad", [b"\xff", b"x" * 30], ids=["not text", "too long"])
@pytest.mark.parametrize("size", [3, 20])
def test_a_bad_line_is_named_after_the_lines_before_it(tmp_path, monkeypatch, bad, size):
    monkeypatch.setattr(reading, "BLOCK_BYTES", size)
    monkeypatch.setattr(reading, "MAX_UNBROKEN", 25)
    (tmp_path / "text").write_bytes(b"a\n\nb\n" + bad + b"\nc\n")
    lines = []
    with pytest.raises(UserError, match="line 4:"):
        for group in reading.line_groups(tmp_path / "text"):
            lines += group
    assert lines == ["a", "", "b"]
