"""Small generated data, and settings that train on it in a moment."""

import random

from harness.jobs import ROOT

SMALL_NETWORK = {"hidden_size": 24, "embedding_size": 16, "precision": "float32", "log_every": 1}
PAIRS = {"task": "translate", "data_path": str(ROOT / "examples/generated_pairs"), "source": "en", "target": "de"}
SALES = {"task": "forecast", "data_path": str(ROOT / "examples/generated_sales.csv")}


def generated_text(lines, seed=0):
    """Each word mostly decides the next, so there is something to learn."""
    draw, sentences = random.Random(seed), []
    for _ in range(lines):
        word, words = draw.randrange(200), []
        for _ in range(draw.randint(3, 14)):
            word = (7 * word + draw.randrange(3)) % 200
            words.append(f"w{word}" if word % 9 else f"ü{word}")
        sentences.append(" ".join(words) + "\n")
    return "".join(sentences)
