"""The command's options. Nothing heavy is imported here, so that --help answers at once."""

from __future__ import annotations

import argparse
import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

OUTPUTS = ("plot", "html", "scores", "loadings", "coefficients", "save")
#: The values of --rule that choose by cross-validation. The first is the default with --target.
CV_RULES = ("min_cv", "one_sigma", "randomization", "average")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")
_PICTURES = (".png", ".pdf", ".svg", ".eps", ".tif", ".tiff", ".jpg", ".jpeg")
# A saved model has already settled these.
_FITTING = (
    "columns",
    "exclude",
    "rule",
    "components",
    "covariance",
    "n_samples",
    "pls",
    "cv",
    "groups",
)
_EXAMPLES = """examples:
  pcr wine.csv --plot scree.png
  pcr wine.csv --rule kaiser --scores scores.csv --loadings loadings.xlsx
  pcr wine.csv --rotate varimax --html report.html
  pcr wine.csv --target alcohol --save wine.model
  pcr new.csv --model wine.model --scores predicted.csv"""


_LIBRARY_TERMS = {
    "scale=True": "correlations, without --covariance",
    "n_components=": "--components ",
    "n_samples=": "--n-samples ",
    "cv='loo'": "--cv loo",
    "cv='forward'": "--cv forward",
    "cv='shuffle'": "--cv shuffle",
    "groups for": "--groups for",
    "cv=": "--cv ",
    "missing='impute'": "--missing impute",
    "missing='drop'": "--missing drop",
    "Pass ordinary rows as reference=": "Read the column outside with care",
    "None, 'auto', 'cpu' or 'cuda[:N]'": "cpu, cuda, cuda:N or auto",
    "device='auto'": "--device auto",
    "device=": "--device ",
}


def in_command_terms(text: str) -> str:
    """Reword the library's advice for someone who has options, not arguments."""
    for argument, option in _LIBRARY_TERMS.items():
        text = re.sub(rf"(?<!\S){re.escape(argument)}", option, text)
    return text


@dataclass(frozen=True, kw_only=True)
class Options:
    """The parsed command line: a field for each option that --help lists."""

    table: str
    columns: list[str]
    exclude: list[str]
    id: list[str]
    no_id: bool
    rule: str | None
    components: int | float | None
    covariance: bool
    missing: Literal["drop", "impute", "error"] | None
    target: str | None
    pls: bool
    rotate: Literal["varimax", "promax", "oblimin"] | None
    level: float
    cv: int | Literal["loo", "forward", "shuffle"] | None
    groups: str | None
    n_samples: int | None
    device: str | None
    json: bool
    plot: Path | None
    html: Path | None
    coefficients: Path | None
    scores: Path | None
    loadings: Path | None
    save: Path | None
    model: Path | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | None
    header: bool | None
    skip_rows: list[range]
    na: list[str]
    strip_flags: bool
    transpose: bool
    odd_rows: Literal["stop", "drop", "keep"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pcr: {message}. See pcr --help.\n")


def parse(arguments: Sequence[str] | None) -> Options:
    """Read the command line, and exit with one line if it makes no sense."""
    parser = _Parser(
        prog="pcr",
        usage="pcr TABLE [options]",
        description="Principal components of a table, and how many of them to keep.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "table",
        metavar="TABLE",
        help="a CSV, TSV, .gz, Excel, Parquet, SPSS, Stata, SAS or .npy file, or - for text on "
        "standard input",
    )
    for add_group in (_add_columns, _add_analysis, _add_outputs, _add_reading):
        add_group(parser)
    options = Options(**vars(parser.parse_args(arguments)))

    def refuse(names: Sequence[str], reason: str) -> None:
        for name in names:
            if getattr(options, name) not in (None, [], False):
                parser.error(f"--{name.replace('_', '-')} {reason}")

    if options.model:
        refuse(
            (*_FITTING, *(flag for flag in OUTPUTS if flag != "scores")), "does not go with --model"
        )
        if not options.scores:
            parser.error("--model needs --scores FILE, to write its results to")
    elif options.level != parser.get_default("level"):
        parser.error("--level needs --model")
    if options.target is None:
        refuse(("cv", "groups", "pls", "coefficients"), "needs --target")
    if options.pls:
        refuse(("rotate",), "is for principal components, and does not go with --pls")
        if options.rule not in (None, *CV_RULES) or isinstance(options.components, float):
            parser.error(f"--pls takes a whole -k, or --rule {' or '.join(CV_RULES)}")
    if options.n_samples is not None:
        refuse(("target", "scores", "save"), "needs rows of data, not a matrix with --n-samples")
    return options


def _add_columns(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "columns", "LIST is names with commas between them, ranges FIRST:LAST, or patterns 'nm*'."
    ).add_argument
    for flag, text in (
        ("--columns", "analyse only these (default: every column of measurements)"),
        ("--exclude", "leave these out"),
        ("--id", "these name the rows: not analysed, but copied to --scores"),
    ):
        add(flag, metavar="LIST", action="append", default=[], help=text)
    add("--transpose", action="store_true", help="the samples are in columns, not in rows")
    add("--no-id", action="store_true", help="analyse columns that look like row ids")


def _add_analysis(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("analysis")
    add, add_count = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add_count("--rule", metavar="NAME", help="the rule that decides, such as kaiser or parallel")
    add_count(
        "-k",
        "--components",
        metavar="K",
        type=_count,
        help="keep K components, or enough for a share of the variance such as 0.9",
    )
    add("--covariance", action="store_true", help="analyse covariances, not correlations")
    add(
        "--missing",
        choices=("drop", "impute", "error"),
        help="what to do with missing values (default: drop, and say how many)",
    )
    add("--rotate", choices=("varimax", "promax", "oblimin"), help="rotate the kept components")
    add("--target", metavar="COLUMN", help="regress this column on the components")
    add("--pls", action="store_true", help="regress by partial least squares instead")
    add(
        "--cv",
        metavar="FOLDS",
        type=_folds,
        help="so many consecutive folds (default: 10), forward for a time series, shuffle or loo",
    )
    add("--groups", metavar="COLUMN", help="keep rows with the same value in the same fold")
    add("--n-samples", metavar="N", type=int, help="TABLE is a correlation matrix of N rows")
    add("--device", help="cpu, cuda, cuda:N or auto (default: cpu)")


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output", f"Tables may be {', '.join(_TABLES)}.").add_argument
    add("--json", action="store_true", help="print one JSON object instead of the report")
    add("--plot", metavar="FILE", type=_file(_PICTURES), help="draw the scree plot (png, pdf, svg)")
    add(
        "--html", metavar="FILE", type=_file((".html", ".htm")), help="write the report as one page"
    )
    add("--scores", metavar="FILE", type=_file(_TABLES), help="write each row's scores")
    add("--loadings", metavar="FILE", type=_file(_TABLES), help="write each column's loadings")
    add("--coefficients", metavar="FILE", type=_file(_TABLES), help="write those of --target")
    add("--save", metavar="FILE", type=Path, help="save the fitted model")
    add("--model", metavar="FILE", type=Path, help="apply a saved model to TABLE, without fitting")
    add(
        "--level",
        metavar="SHARE",
        type=_share,
        default=0.95,
        help="of its intervals and limits (default: 0.95)",
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading", "Needed only when a message asks.").add_argument
    add("--delimiter", metavar="CHAR", type=_delimiter, help="between cells: , ; | tab or space")
    add("--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", type=_encoding, help="if not UTF-8, UTF-16 or cp1252")
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--header", action=argparse.BooleanOptionalAction, help="the first row names the columns")
    add(
        "--skip-rows",
        metavar="ROWS",
        type=_rows,
        action="extend",
        default=[],
        help="ignore these rows, numbered as in a spreadsheet: 1-3,52",
    )
    add(
        "--na",
        metavar="TEXT",
        action="append",
        default=[],
        help="another spelling of a missing value",
    )
    add("--strip-flags", action="store_true", help="read 12.3 p, 5 kg or 7 - Always as its number")
    add(
        "--odd-rows",
        choices=("stop", "drop", "keep"),
        default="stop",
        help="what to do with rows that are not data, such as subtotals (default: stop)",
    )
    add(
        "--keep-totals", dest="odd_rows", action="store_const", const="keep", help="--odd-rows keep"
    )


def _file(suffixes: Sequence[str]) -> Callable[[str], Path]:
    def check(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(suffixes)}")
        return Path(text)

    return check


def _count(text: str) -> int | float:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a count from 1 nor a share below 1")


def _share(text: str) -> float:
    if text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.95")


def _folds(text: str) -> int | str:
    if text in ("loo", "forward", "shuffle"):
        return text
    if text.isdecimal() and int(text) > 1:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 2, forward, shuffle or loo")


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one plain character, tab or space")
    return mark


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known encoding") from None


def _rows(text: str) -> list[range]:
    spans = []
    for item in text.split(","):
        first, _, last = item.strip().partition("-")
        last = last or first
        if not (first.isdecimal() and last.isdecimal() and 0 < int(first) <= int(last)):
            raise argparse.ArgumentTypeError(f"{item!r} is neither a row from 1 nor a range 1-3")
        spans.append(range(int(first), int(last) + 1))
    return spans
