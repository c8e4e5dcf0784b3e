"""What --data_path stands for, and what is held out of it."""

import csv
import gzip
import io
import json

import pytest

from dist_ptb.errors import UserError
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text.documents import find_documents
from dist_ptb.text.records import read_records
from harness.samples import generated_text

TEXTS = [f'{line}\n"Quoted", he said; café.' for line in generated_text(200).splitlines()]


def corpus_of(path, **settings):
    return load_corpus(LanguageSettings(data_path=str(path), **settings))


def text_of(corpus, split):
    return corpus.tokenizer.decode(corpus.splits[split])


def table(separator, header=("id", "Text")):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([header, *enumerate(TEXTS)])
    return out.getvalue()


def make(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    ("names", "train", "valid", "test"),
    [
        ("a_tale.txt the_night_train.txt b/c.md", "a_tale.txt b/c.md the_night_train.txt", "", ""),
        (
            "train/a.txt train/b/c.txt.gz Dev/d.txt test/e README.md",
            "train/a.txt train/b/c.txt.gz",
            "Dev/d.txt",
            "test/e",
        ),
        ("train.txt notes.txt valid.txt", "train.txt", "valid.txt", ""),
        ("wiki_train.txt wiki_dev.txt notes.txt", "wiki_train.txt", "wiki_dev.txt", ""),
        ("news_train.txt wiki_dev.txt", "news_train.txt", "wiki_dev.txt", ""),
        ("train-0-of-2.jsonl train-1-of-2.jsonl info.json", "train-0-of-2.jsonl train-1-of-2.jsonl", "", ""),
        ("a.txt b.txt test.txt x.csv .hidden cover.jpg", "a.txt b.txt", "", "test.txt"),
        ("ptb.train.txt ptb.char.train.txt ptb.test.txt", "ptb.train.txt", "", "ptb.test.txt"),
        ("a.txt run/config.json run/.lock run/vocab.txt", "a.txt", "", ""),
    ],
)
def test_folders(tmp_path, names, train, valid, test):
    make(tmp_path, names)
    files = find_documents(str(tmp_path)).files
    found = [" ".join(str(f.relative_to(tmp_path)) for f in files.get(s, [])) for s in ("train", "valid", "test")]
    assert found == [train, valid, test]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.txt night_train.txt the_test.txt", "the_test.txt could be the test split, or one of the documents"),
        ("a.txt long_long_name.jsonl", "both plain text and records"),
        ("valid.txt test.txt", "no training split"),
        ("training/a.txt handbook.txt another_handbook.txt", "a.txt could be the training split.*a glob"),
        ("a.py", "give a glob"),
    ],
)
def test_folders_with_two_readings_or_none(tmp_path, names, message):
    make(tmp_path, names)
    with pytest.raises(UserError, match=message):
        find_documents(str(tmp_path))


def test_globs_and_the_headers_account(tmp_path):
    make(tmp_path, "a.py b/train.py b/test.py d.txt e[1].txt")
    assert find_documents(f"{tmp_path}/**/*.py").files == {"train": sorted(tmp_path.rglob("*.py"))}
    assert list(find_documents(f"{tmp_path}/b/t*.py").files) == ["train", "test"]
    assert find_documents(f"{tmp_path}/e[1].txt").all == [tmp_path / "e[1].txt"]
    assert find_documents(str(tmp_path)).description == " (2 of its files, without a.py and 2 more)"
    with pytest.raises(UserError, match="No file matches"):
        find_documents(f"{tmp_path}/*.c")


RECORDS = {
    "a.jsonl": "".join(json.dumps({"id": 1, "text": text}) + "\n\n" for text in TEXTS).encode(),
    "a.JSONL.gz": gzip.compress("\r\n".join(json.dumps({"text": text + "\r\n"}) for text in TEXTS).encode("utf-8-sig")),
    "a.csv": table(",").encode("utf-8-sig"),
    "semicolons.csv": f"My export, of May\n\n{table(';')};\n".encode(),
    "a.tsv.gz": gzip.compress(table("\t").encode()),
    "one_column.csv": "".join(f'"{text.replace(chr(34), chr(34) * 2)}"\n' for text in ["text", *TEXTS]).encode(),
}


@pytest.mark.parametrize("name", RECORDS)
def test_records_give_their_text(tmp_path, name):
    (tmp_path / name).write_bytes(RECORDS[name])
    assert [record.text.rstrip("\n") for record in read_records(tmp_path / name, "utf-8", "")] == TEXTS
    corpus = corpus_of(tmp_path / name)
    for split in "train", "valid", "test":  # Whole documents
        lines = text_of(corpus, split).splitlines()
        assert all(f"{first}\n{second}" in TEXTS for first, second in zip(lines[::2], lines[1::2], strict=True))
    assert sum(corpus.sizes.values()) == len("\n".join(TEXTS).encode()) + 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,body\n1,a\n", "no field is named text.*--text_field: id, body"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "line 3: the row has 3 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: unexpected end"),
        ("a.csv", "text,text\na,b\n", "two columns named text"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: no field is named text.*body"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "line 2: not a JSON object"),
        ("a.jsonl", '{"text": ["a"]}', "holds a list"),
        ("a.jsonl", '{"text": "\\ud800"}', "line 1: .*lone surrogate"),
        ("a.json", '[{"text": "a"}]', "not a JSON object"),
    ],
)
def test_bad_records_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        corpus_of(tmp_path / name)


def test_text_field_names_any_column_in_any_file(tmp_path):
    (tmp_path / "a.txt").write_text(table("|", ("id", "body")))
    (tmp_path / "b.csv").write_text(table(","))
    assert corpus_of(tmp_path / "a.txt", text_field="body").fingerprint == corpus_of(tmp_path / "b.csv").fingerprint


@pytest.mark.parametrize("end", ["\n", " ", "。"])
def test_held_out_text_comes_from_all_through_and_nothing_is_lost(tmp_path, end):
    text = "".join(f"{number}{end}" for number in range(10_000, 30_000))
    (tmp_path / "book.txt").write_text(text)
    corpus = corpus_of(tmp_path / "book.txt", tokens="char")
    texts = {split: text_of(corpus, split) for split in corpus.splits}
    assert sorted("".join(texts.values())) == sorted(text.removesuffix("\n") + "\n")
    for split in "valid", "test":
        assert corpus.sizes[split] == len(texts[split].encode()) == pytest.approx(0.05 * len(text.encode()), rel=0.05)
        numbers = [int(word) for word in texts[split].replace("。", " ").split() if len(word) == 5]
        assert {number // 2000 for number in numbers} >= set(range(5, 15))
        if end != "。":
            assert not set(texts[split].split()) & set(texts["train"].split())


def test_a_document_in_two_splits_is_noticed(tmp_path):
    make(tmp_path, "train/a.txt train/b.txt valid/c.txt test/d.txt")
    assert not corpus_of(tmp_path, tokens="char").overlap
    (tmp_path / "test/d.txt").write_text("train/b.txt\r\n")
    assert "train and test splits hold the same text" in corpus_of(tmp_path, tokens="char").overlap


@pytest.mark.parametrize(
    ("extra", "given", "tokens"),
    [
        ("", {}, "subword"),
        ("A model may print <unk> here.\n", {}, "subword"),
        ("the <unk> fell\n" * 40, {}, "word"),
        ("", {"model": "small"}, "word"),
        ("", {"min_count": 3}, "word"),
    ],
)
def test_auto_takes_words_only_for_tokenised_text(tmp_path, extra, given, tokens):
    (tmp_path / "a.txt").write_text(generated_text(500) + extra + generated_text(500, seed=1))
    for _ in "new", "cached":
        load_corpus(settings := LanguageSettings(data_path=str(tmp_path / "a.txt"), **given))
        assert settings.tokens == tokens


def test_a_script_with_thousands_of_characters_needs_no_flag(tmp_path):
    (tmp_path / "a.txt").write_text("".join(chr(0x4E00 + i * i % 4999) + "\n" * (i % 30 == 0) for i in range(20_000)))
    corpus = corpus_of(tmp_path / "a.txt")
    assert len(corpus.splits["train"]) < 20_000 and len(corpus.vocabulary) > 2500
