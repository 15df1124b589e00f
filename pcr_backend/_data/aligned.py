"""Rows of text in columns, for the results that print themselves."""


def aligned(rows: list[list[str]]) -> list[str]:
    """Return a line for each row: names to the left, numbers to the right. Rows may end early."""
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    return [
        "  ".join(
            cell.rjust(widths[i]) if i else cell.ljust(widths[0]) for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
