import os

import numpy as np
import pytest
import treebank

from dist_ptb.errors import UserError
from dist_ptb.reader import ptb_producer, ptb_raw_data
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from harness.jobs import command


@pytest.fixture(scope="module")
def ptb():
    return ptb_raw_data()


def test_ids_are_the_tutorials(ptb):
    *splits, size = ptb
    assert size == 10_000
    assert [len(ids) for ids in splits] == [929_589, 73_760, 82_430]
    assert [ids[:5] for ids in splits] == [
        [9970, 9971, 9972, 9974, 9975],
        [1132, 93, 358, 5, 329],
        [102, 14, 24, 32, 752],
    ]


def test_the_default_run_has_the_same_vocabulary():
    words = load_corpus(LanguageSettings()).vocabulary.words
    assert " ".join(words[:10] + words[-3:]) == "the <unk> <eos> N of to a in and 's ssangyong swapo wachter"


def test_mikolovs_folder_gives_the_same_ids(ptb, tmp_path):
    for split in "train", "valid", "test":
        (tmp_path / f"ptb.{split}.txt").write_text(treebank.penn[split])
        (tmp_path / f"ptb.char.{split}.txt").write_text("a b c\n")
    assert ptb_raw_data(tmp_path) == ptb


def test_a_changed_package_is_refused(monkeypatch):
    monkeypatch.setitem(treebank.penn, "test", "other text\n")
    with pytest.raises(UserError, match="test split is not PTB"):
        ptb_raw_data()


@pytest.mark.parametrize(("window", "count"), [(20, 2323), (35, 1327)])
def test_windows_an_epoch(ptb, window, count):
    assert sum(1 for _ in ptb_producer(ptb[0], 20, window)) == count


def test_windows_follow_each_row():
    batches = list(ptb_producer(list(range(17)), 3, 2))
    assert np.array(batches).tolist() == [
        [[[0, 1], [5, 6], [10, 11]], [[1, 2], [6, 7], [11, 12]]],
        [[[2, 3], [7, 8], [12, 13]], [[3, 4], [8, 9], [13, 14]]],
    ]


@pytest.mark.thorough
def test_the_quick_recipe_reaches_its_perplexity(tmp_path):
    """The tutorial's `small` publishes 121.39 on validation after five epochs."""
    done = command("train", "--model=quick", f"--save_path={tmp_path}", env=os.environ | {"XLA_FLAGS": ""})
    assert done.returncode == 0, done.stderr
    result = Run(tmp_path).result()
    assert (result["valid_perplexity"], result["test_perplexity"]) == pytest.approx((120.4, 114.2), abs=0.7)
