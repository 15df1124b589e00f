"""A report in words and tables, for a terminal or a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np

from pcr_kernels import backend_for

from ..rules import GOALS, Retention
from .results import Results

_WIDTH = 100
_MOST_ROWS = 12  # of eigenvalues
_MOST_GROUPS = 6  # of rules that agree
_OTHERS = "Your own rules"


def on_host(x: Any) -> np.ndarray:
    return np.asarray(x) if isinstance(x, int | float) else backend_for(x).to_numpy(x)


def _span(x: Any, form: str = ",") -> str:
    """A number, or the range of a stack's numbers."""
    values = x if isinstance(x, np.ndarray) else on_host(x)
    low, high = (format(each.item(), form) for each in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


@dataclass(frozen=True)
class Grid:
    """A table in the style of a printed report, for adding figures of your own to one.

    Parameters
    ----------
    rows : list of lists of str
        The first is the header.
    align : str
        "<" or ">" for each column.

    Examples
    --------
    >>> from pcr_backend.report import Grid
    >>> Grid([["k", "rule"], ["10", "kaiser"]], "><").text().splitlines()
    ['   k  rule', '  10  kaiser']
    """

    __module__ = "pcr_backend.report"

    rows: list[list[str]]
    align: str

    def text(self) -> str:
        """Lay the table out for a terminal. The last column wraps at 100 characters.

        Returns
        -------
        str

        Examples
        --------
        >>> from pcr_backend.report import Grid
        >>> Grid([["k"], ["10"]], ">").text().splitlines()
        ['   k', '  10']
        """
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = []
        for row in self.rows:
            *cells, last = map("{:{}{}}".format, row, self.align, widths)
            lead = "  " + "".join(f"{cell}  " for cell in cells)
            wrapped = fill(last, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
            lines.append(wrapped or lead.rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        """Lay the table out for a notebook, with its cells escaped.

        Returns
        -------
        str

        Examples
        --------
        >>> from pcr_backend.report import Grid
        >>> "p &lt; 0.05" in Grid([["test"], ["p < 0.05"]], "<").html()
        True
        """

        def line(row: list[str], tag: str) -> str:
            sides = ["left" if mark == "<" else "right" for mark in self.align]
            cells = [
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            ]
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line(row, "td") for row in self.rows[1:])
        return f"<table><thead>{line(self.rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


class Summary:
    """The paragraphs and tables of a report, which both of its forms share."""

    def __init__(self, report: Results) -> None:
        self.report, self.spectrum = report, report.spectrum
        shares = on_host(self.spectrum.explained_variance_ratio).astype(float)
        self.stacked = shares.ndim > 1
        self.shares = shares.reshape(-1, shares.shape[-1])
        self.cumulative = np.cumulative_sum(self.shares, axis=-1, include_initial=True)

    def kept(self, result: Retention) -> np.ndarray:
        """The share of the variance that a rule keeps, in each problem."""
        counts = on_host(result.n_components).reshape(-1, 1)
        return np.take_along_axis(self.cumulative, counts, axis=-1)[:, 0]

    def text(self) -> str:
        parts = self._parts()
        return "\n\n".join(fill(x, _WIDTH) if isinstance(x, str) else x.text() for x in parts)

    def html(self) -> str:
        parts = [f"<p>{escape(x)}</p>" if isinstance(x, str) else x.html() for x in self._parts()]
        return f"<div>{''.join(parts)}</div>"

    def _parts(self) -> list[str | Grid]:
        report = self.report
        doubts = [f"Warning: {text}" for text in report.warnings] + list(report.caveats)
        return [
            self._advice(),
            *(["What would change it:", *doubts] if doubts else []),
            self._heading(),
            *([] if self.stacked else [self._eigenvalues()]),
            *self._rules(),
            *self._agreement(),
        ]

    def _rules(self) -> Iterator[str | Grid]:
        """Yield a heading and a table for each goal that some rule serves."""
        report, goals = self.report, {name: goal for goal in GOALS for name in GOALS[goal]}
        rows: dict[str, list[list[str]]] = {goal: [] for goal in (*GOALS, _OTHERS)}
        for name, each in report.items():
            row = [name, _span(each.n_components), _span(self.kept(each), ".0%"), each.reason]
            rows[goals.get(each.rule, _OTHERS)].append(row)
        for name, why in report.skipped.items():
            rows[goals[name]].append([name, "-", "-", f"not run: {why}"])
        for goal, own in rows.items():
            if own:
                yield f"{goal}:"
                yield Grid([["rule", "keeps", "share", "reason"], *own], "<>><")

    def _heading(self) -> str:
        spectrum, kmo, test = self.spectrum, self.report.kmo, self.report.sphericity
        what = "given eigenvalues" if spectrum.matrix == "given" else f"{spectrum.matrix} matrix"
        rows = _span(spectrum.n_samples, ",.12g")
        text = f"{rows} rows and {spectrum.n_features:,} columns, rank {_span(spectrum.rank)}."
        tables = f"{len(self.shares):,} tables with " if self.stacked else ""
        text = f"The {what} of {tables}{text}"
        if kmo is None or test is None:
            return text
        tiny = on_host(test.p_value).max() < 1e-4
        return (
            f"{text} Sampling adequacy (KMO) {_span(kmo.overall, '.2f')}; sphericity chi-square "
            f"{_span(test.statistic, ',.1f')} on {_span(test.degrees_of_freedom)} degrees of "
            f"freedom, p {'< 0.0001' if tiny else '= ' + _span(test.p_value, '.2g')}."
        )

    def _eigenvalues(self) -> Grid:
        values, shares, k = (
            on_host(self.spectrum.eigenvalues),
            self.shares[0],
            self.report.n_components,
        )
        shown = np.arange(1, len(values) + 1)
        if len(values) > _MOST_ROWS + 1:  # the first few, and those on either side of the cut
            shown = shown[(shown <= _MOST_ROWS - 4) | ((k - 2 < shown) & (shown <= k + 2))]
        rows = [["component", "eigenvalue", "share", "cumulative", ""]]
        for place, after in zip(shown, [*shown[1:], len(values) + 1], strict=True):
            share, total = shares[place - 1], self.cumulative[0, place]
            bar = "#" * round(30 * share / (shares[0] or 1))
            value = f"{values[place - 1]:#.5g}".rstrip(".")
            rows.append([str(place), value, f"{share:.1%}", f"{total:.1%}", bar])
            if after > place + 1:
                rows.append(["...", "", "", "", ""])
        return Grid(rows, ">>>><")

    def _agreement(self) -> list[str | Grid]:
        names = list(self.report)
        if len(names) < 2:
            return []
        counts = np.stack([on_host(count).ravel() for count in self.report.counts.values()])
        split = np.count_nonzero(np.ptp(counts, axis=0))
        if not split:
            return [f"All {len(names)} rules agree."]
        if self.stacked:
            return [f"The rules disagree on {split:,} of the {counts.shape[1]:,} tables."]
        ordered = np.sort(counts[:, 0])
        text = f"The rules disagree, from {ordered[0]} to {ordered[-1]}"
        if len(set(ordered)) > _MOST_GROUPS:
            low, high = ordered[len(names) // 4], ordered[-1 - len(names) // 4]
            return [f"{text}; the middle half of them keep {_span(np.array([low, high]))}."]
        groups = [
            [str(count), ", ".join(np.array(names)[counts[:, 0] == count])]
            for count in np.unique(ordered)
        ]
        return [f"{text}:", Grid([["keeps", "rules"], *groups], "><")]

    def _advice(self) -> str:
        best = self.report.recommendation
        count = _span(best.n_components)
        sentences = [
            f"Recommended: {count} component{'' if count == '1' else 's'}, with "
            f"{_span(self.kept(best), '.0%')} of the variance ({best.rule}: {best.reason})."
        ]
        if best.confidence is not None:
            sure = _chances(on_host(best.confidence))
            sentences.append(f"Confidence: {sure}." + ("" if self.stacked else _runner_up(best)))
        if np.any(on_host(best.n_kept) != on_host(best.n_components)):
            why = "to carry them" if np.all(on_host(best.n_components)) else "rather than none"
            sentences.append(f"PCA keeps {_span(best.n_kept)}, {why}.")
        return " ".join(sentences)


def _chances(chances: np.ndarray) -> str:
    """A chance, or a stack's range of them, never rounded to a certainty."""
    low, high = (
        "over 99%" if x > 0.99 else "under 1%" if x < 0.01 else f"{x:.0%}"
        for x in (chances.min(), chances.max())
    )
    return low if low == high else f"{low} to {high}"


def _runner_up(best: Retention) -> str:
    others = on_host(best.probabilities).astype(float)
    others[best.n_components] = -1
    k = int(others.argmax())
    if others[k] <= 0:
        return ""
    declines = best.no_natural_count is not None and np.isclose(
        best.no_natural_count, others[k], rtol=0.5, atol=0
    )
    what = f"no natural count, which would keep {k}" if declines else str(k)
    return f" Runner-up: {what} ({_chances(others[k])})."
