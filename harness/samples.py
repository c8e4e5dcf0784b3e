"""Small generated data, and settings that train on it in a moment."""

import random
from typing import Any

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


def generated_promotions(series: int, days: int, ahead: int, seed: int = 0) -> Any:
    """Daily sales that a promotion multiplies by 2.5, and that fall as the price rises. The last days have no `y`."""
    import numpy as np
    import pandas as pd

    chance, times, tables = np.random.default_rng(seed), np.arange(days + ahead), []
    for number in range(series):
        promo, price = chance.random(len(times)) < 0.15, chance.choice([0.9, 1, 1, 1.2], len(times))
        expected = chance.uniform(10, 60) * (1 + 0.4 * (times % 7 == 5)) * 2.5**promo * price**-1.5
        columns = {"unique_id": f"item {number}", "ds": pd.date_range("2024-01-01", periods=len(times))}
        columns |= {"y": np.where(times < days, chance.poisson(expected), np.nan), "expected": expected}
        tables.append(pd.DataFrame(columns | {"promo": promo.astype(int), "price": (number + 2) * price}))
    return pd.concat(tables, ignore_index=True)
