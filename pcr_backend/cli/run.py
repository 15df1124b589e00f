"""One run of the command: read, analyse or apply, write, and say what happened."""

from __future__ import annotations

import json
import os
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from .analysis import analyse
from .options import OUTPUTS
from .outputs import staged
from .results import apply_model
from .summary import Summary


def run(options: Namespace) -> str:
    """Do what the options ask, and return the text to print."""
    outputs = {flag: path for flag in OUTPUTS if (path := getattr(options, flag))}
    inputs = [os.stat(sys.stdin.fileno() if options.table == "-" else options.table)]
    inputs += [options.model.stat()] if options.model else []
    summary = Summary()
    with (
        staged(outputs, inputs) as drafts,
        TemporaryDirectory(prefix="pcr-") as scratch,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        (apply_model if options.model else analyse)(options, Path(scratch), drafts, summary)
    for each in caught:
        summary.note(str(each.message))
    if options.json:
        return json.dumps(summary.fields, allow_nan=False)
    if outputs:
        summary.say(f"Wrote {', '.join(map(str, outputs.values()))}.")
    return summary.text()
