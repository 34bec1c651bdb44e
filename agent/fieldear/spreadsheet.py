"""Keeps text from becoming a formula when a CSV file is opened in a spreadsheet."""


def inert(cell: object) -> object:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
