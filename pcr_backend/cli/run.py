"""One run of the command: read, analyse or apply, write, and say what happened."""

from __future__ import annotations

import json
import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from .analysis import analyse
from .applying import apply_model
from .options import OUTPUTS, Options
from .outputs import staged
from .transcript import Transcript

_NO_LETTERS = (
    "The plots show boxes for letters that their font lacks. Name a font that has them as "
    "font.family in a matplotlibrc file."
)


def run(options: Options) -> str:
    """Do what the options ask, and return the text to print."""
    outputs = {flag: path for flag in OUTPUTS if (path := getattr(options, flag))}
    inputs = [os.stat(sys.stdin.fileno() if options.table == "-" else options.table)]
    inputs += [options.model.stat()] if options.model else []
    transcript = Transcript()
    with (
        staged(outputs, inputs) as drafts,
        TemporaryDirectory(prefix="pcr-") as scratch,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        (apply_model if options.model else analyse)(options, Path(scratch), drafts, transcript)
    for each in caught:
        message = str(each.message)  # matplotlib has one for each letter that it lacks
        transcript.note(_NO_LETTERS if "missing from font" in message else message)
    if options.json:
        return json.dumps(transcript.fields, allow_nan=False)
    if outputs:
        transcript.say(f"Wrote {', '.join(map(str, outputs.values()))}.")
    return transcript.text()
