"""Keeps users' text from becoming a formula when a table is opened in a spreadsheet."""


def as_text(cell: str) -> str:
    """Dashes alone, and a lone sign, are punctuation: they cannot compute anything."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and len(cell) > 1 and cell.strip("-")
    return f"'{cell}" if is_formula else cell
