"""Numbers as spreadsheets write them."""

import pandas as pd

from dist_ptb.errors import UserError

_BLANKS = ["", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none"]
_DASH = r"[$€£¥]?\s*[-–—]+\s*€?"  # As accountants write nothing, or zero
_ORNAMENTS = r"^(?:USD|EUR|GBP|CHF|[SND][EOK]K|JPY|CAD|AUD|INR|[A-Z]{1,2}\$|Rs\.?|kr\.?)|[\s'’$€£¥₹₩₽₺%]"
_UNIT = r"(?<=[\d)])([^\W\d_]{1,8})\.?$"  # As in 485 kr
LARGEST = 1e100


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


_MARKS = {"point": (".", ","), "comma": (",", ".")}


def is_blank(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_BLANKS) | is_dash(cells)


def is_dash(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_DASH)


def is_number(cells: pd.Series, with_unit: bool = False) -> pd.Series:
    bare = _bare(cells)
    if with_unit:
        bare = bare.str.replace(_UNIT, "", regex=True)
    return bare.str.fullmatch("|".join(f"(?:{_pattern(*marks)})" for marks in _MARKS.values()))


def read_numbers(cells: pd.DataFrame, decimal: str, separator: str, name: str) -> pd.DataFrame:
    """Floats, with NaN for blanks. One decimal mark must serve the whole file, and one unit each column."""
    codes, spellings = pd.factorize(cells.to_numpy().ravel())
    written = pd.Series(spellings, dtype=object)
    blank, bare = is_blank(written), _bare(written)

    def place(spelling: int) -> str:
        row, column = divmod(int((codes == spelling).argmax()), cells.shape[1])
        return f"{name}, line {cells.index[row]}: {written[spelling]!r} under {cells.columns[column]!r}"

    units, places = bare.where(~blank, "").str.extract(_UNIT)[0], codes.reshape(cells.shape)
    for column in places.T if units.count() else ():
        if len(named := units[column].dropna()) and (odd := (units[column] != named.iloc[0]) & ~blank[column]).any():
            suspect = named.index[0] if 2 * len(named) < len(column) else odd.idxmax()
            raise UserError(f"{place(suspect)} is not a number like the others.")
    bare = bare.str.replace(_UNIT, "", regex=True)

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
    # Between commas the decimal mark is a point, unless 1.285 stands beside 841.
    is_suspect = bare[differs].str.contains(".", regex=False).any() and bare.str.fullmatch(r"\d{3}").any()
    if differs.any() and separator and (separator != "," or is_suspect):
        raise UserError(f"{place(differs.idxmax())} can be read two ways. Pass --decimal=point or --decimal=comma.")
    return pd.DataFrame(whole[0].to_numpy()[places], cells.index, cells.columns)


def _bare(cells: pd.Series) -> pd.Series:
    bare = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("−", "-")
    return bare.str.replace(r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # Accountants' negatives
