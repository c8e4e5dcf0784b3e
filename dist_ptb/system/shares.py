"""Sharing out rows."""


def share(rows: range, index: int, parts: int) -> range:
    """Part `index` of `rows`: contiguous, and within one row of the others in size."""
    return rows[len(rows) * index // parts : len(rows) * (index + 1) // parts]
