"""Numeric series, from a table as a spreadsheet saves it to the windows that a network reads."""
