"""Numbers as spreadsheets write them."""

import pandas as pd

from dist_ptb.errors import UserError

_BLANKS = ["", "-", "–", "—", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none"]
_ORNAMENTS = "[\\s\u00a0\u202f'’$€£¥₹%]|^(?:USD|EUR|GBP|CHF)|(?:USD|EUR|GBP|CHF)$"
LARGEST = 1e100


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


_MARKS = {"point": (".", ","), "comma": (",", ".")}


def is_blank(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_BLANKS)


def is_number(cells: pd.Series) -> pd.Series:
    return _bare(cells).str.fullmatch("|".join(f"(?:{_pattern(*marks)})" for marks in _MARKS.values()))


def read_numbers(cells: pd.DataFrame, decimal: str, separator: str, name: str) -> pd.DataFrame:
    """Floats, with NaN for blanks. One decimal mark must serve the whole file."""
    codes, spellings = pd.factorize(cells.to_numpy().ravel())
    written = pd.Series(spellings, dtype=object)
    blank, bare = is_blank(written), _bare(written)

    def place(spelling: int) -> str:
        row, column = divmod(int((codes == spelling).argmax()), cells.shape[1])
        return f"{name}, line {cells.index[row]}: {written[spelling]!r} under {cells.columns[column]!r}"

    readings = {}
    for mark in _MARKS if decimal == "auto" else [decimal]:
        point, thousands = _MARKS[mark]
        plain = bare.where(bare.str.fullmatch(_pattern(point, thousands)), "nan")
        values = plain.str.replace(thousands, "").str.replace(point, ".").astype(float)
        readings[mark] = values.where(values.abs() < LARGEST)
    failures = {mark: values.isna() & ~blank for mark, values in readings.items()}
    whole = [values for mark, values in readings.items() if not failures[mark].any()]
    if not whole:
        raise UserError(f"{place(min(failures.values(), key=sum).idxmax())} is not a number like the others.")
    differs = (whole[0] != whole[-1]) & ~blank
    # Beside commas, the decimal mark is a point. So it is beside tabs, unless there are commas too.
    if differs.any() and separator != "," and (separator == ";" or bare[differs].str.contains(",").any()):
        raise UserError(f"{place(differs.idxmax())} can be read two ways. Pass --decimal=point or --decimal=comma.")
    return pd.DataFrame(whole[0].to_numpy()[codes].reshape(cells.shape), cells.index, cells.columns)


def _bare(cells: pd.Series) -> pd.Series:
    bare = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("−", "-")
    return bare.str.replace(r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # Accountants' negatives
