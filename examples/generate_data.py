"""Writes the generated example data beside this file: made-up sales, and toy English-German pairs."""

import itertools
import math
import random
from pathlib import Path

HERE = Path(__file__).parent
SUBJECTS = {
    "the dog": "der hund",
    "the cat": "die katze",
    "the child": "das kind",
    "a woman": "eine frau",
    "a man": "ein mann",
}
VERBS = {"sees": "sieht", "finds": "findet", "paints": "malt", "wants": "will"}
COLOURS = {"red": "rote", "green": "grüne", "small": "kleine", "old": "alte"}
OBJECTS = {"house": "das {} haus", "door": "die {} tür", "boat": "das {} boot", "lamp": "die {} lampe"}


def sales(draw: random.Random) -> str:
    rows = ["month,umbrellas,ice cream"]
    for month in range(72):
        summer = -math.cos(2 * math.pi * month / 12)
        umbrellas, ice_cream = (
            400 - 90 * summer + draw.gauss(0, 20),
            (200 + 3 * month) * (1 + 0.5 * summer) + draw.gauss(0, 15),
        )
        rows.append(f"{2019 + month // 12}-{month % 12 + 1:02d},{umbrellas:.0f},{ice_cream:.0f}")
    return "\n".join(rows) + "\n"


def pairs(draw: random.Random) -> list[tuple[str, str]]:
    found = []
    for who, verb, colour, thing in itertools.product(SUBJECTS, VERBS, COLOURS, OBJECTS):
        english, german = f"{who} {verb} the {colour} {thing} .", OBJECTS[thing].format(COLOURS[colour]) + " ."
        if draw.random() < 0.5:  # German puts the verb second.
            found.append((f"today {english}", f"heute {VERBS[verb]} {SUBJECTS[who]} {german}"))
        else:
            found.append((english, f"{SUBJECTS[who]} {VERBS[verb]} {german}"))
    draw.shuffle(found)
    return found


if __name__ == "__main__":
    (HERE / "generated_sales.csv").write_text(sales(random.Random(0)))
    for suffix, side in zip(("en", "de"), zip(*pairs(random.Random(0)), strict=True), strict=True):
        (HERE / "generated_pairs" / f"train.{suffix}").write_text("\n".join(side) + "\n", encoding="utf-8")
