"""Files of sentence pairs, and the pairs that are held out of them."""

import csv
import random

import numpy as np
import pytest

from dist_ptb.errors import UserError
from dist_ptb.tasks.translation.held_out import with_held_out
from dist_ptb.tasks.translation.pairs import given_pairs
from dist_ptb.tasks.translation.settings import TranslationSettings

PAIRS = [(f'He said "{n}" twice.', f"Er sagte {n} zweimal.") for n in range(40)]


def read(path, **settings):
    return given_pairs(TranslationSettings(data_path=str(path), **settings))["train"]


@pytest.mark.parametrize(
    ("header", "line", "flags"),
    [
        ("", "{0}\t{1}\n", {}),
        ("\ufeff", "{0}\t{1}\tCC-BY 2.0 (France)\r\n\r\n", {"source": "en", "target": "de"}),
        ("", "1276\t{0}\t77\t{1}\n", {}),
        ("", "{1}\t{0}\r", {"source": "2", "target": "1"}),
        ("id\tDE\tEN\n", "5\t{1}\t{0}\n", {"source": "en", "target": "de"}),
        ("Source\tTarget\n", '"{2}"\t{1}\n', {}),
    ],
)
def test_tab_separated_pairs(tmp_path, header, line, flags):
    content = header + "".join(line.format(*pair, pair[0].replace('"', '""')) for pair in PAIRS)
    (tmp_path / "train.tsv").write_bytes(content.encode())
    assert read(tmp_path / "train.tsv", **flags) == read(tmp_path, **flags) == PAIRS


@pytest.mark.parametrize(("line", "message"), [("no tab", "line 2 has no tab"), ("a\tb\tc", "line 2 has 3 columns")])
def test_a_line_that_is_no_pair_is_named(tmp_path, line, message):
    (tmp_path / "pairs.txt").write_text(f"one\teins\n{line}\n")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "pairs.txt")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_cr_ends_a_line_only_if_nothing_else_does(tmp_path, end):
    for place, suffix in enumerate(["en", "de"]):
        lines = [pair[place] for pair in PAIRS]
        lines[5 + 20 * place] = lines[5 + 20 * place].replace(" ", " " if end == "\r" else "\r", 1)
        (tmp_path / f"train.{suffix}").write_bytes((end.join(lines) + end).encode())
    assert read(tmp_path, source="en", target="de") == PAIRS


def test_held_out_pairs_come_from_all_through_and_share_no_source():
    sources = [f"{'word ' * (n // 100)}{n}" for n in range(3000)]
    pairs = [(spelling, "x") for source in sources for spelling in (source, f"{source.upper()}!")]
    pairs += [("Yes.", f"ja {n}") for n in range(500)]
    splits = with_held_out({"train": pairs})
    assert sorted(pair for split in splits.values() for pair in split) == sorted(pairs)
    plain = [{source.lower().rstrip("!") for source, _ in split} for split in splits.values()]
    assert sum(map(len, plain)) == len(sources) + 1
    for split in "valid", "test":
        assert 325 <= len(splits[split]) <= 326
        assert np.mean([len(source.split()) for source, _ in splits[split]]) == pytest.approx(15.5, abs=2)
    shuffled = with_held_out({"train": random.Random(0).sample(pairs, len(pairs))})
    assert sorted(shuffled["test"]) == sorted(splits["test"])
    assert set(with_held_out({"train": pairs, "valid": splits["test"]})["test"]).isdisjoint(splits["test"])


def test_quotes_round_every_cell_are_no_part_of_the_text(tmp_path):
    pairs = [('"Go."', '"Geh."'), ("Hi.", 'Sag "Hallo".')]
    with (tmp_path / "pairs.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerows([("source", "target"), *pairs])
    assert given_pairs(TranslationSettings(data_path=str(tmp_path / "pairs.tsv")))["train"] == pairs


def test_a_few_repeated_sources_give_splits_of_like_lengths():
    pairs = [("one " * count, "eins " * count) for count in range(1, 21) for _ in range(10)]
    for own in with_held_out({"train": pairs}).values():
        assert 7 < np.mean([len(source.split()) for source, _ in own]) < 14
