"""The ``pcr`` command."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from .options import in_command_terms, parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. An error is one line on standard error."""
    options = parse(arguments)
    # Leaving by an exception removes the drafts of output files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from .run import run

        _show(run(options), sys.stdout)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        _show("pcr: " + " ".join(in_command_terms(_describe(error)).split()), sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _show(text: str, stream: TextIO) -> None:
    """Print text that may quote a table, with escapes for what the terminal would obey or lack."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed. The command needs pcr-backend's [cli] extra."
    if isinstance(error, UnicodeError):
        return (
            f"the table is not {getattr(error, 'encoding', 'readable')} text throughout. Save it "
            "as UTF-8, or give its --encoding, such as cp1251 or shift_jis."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | MemoryError | RuntimeError | OSError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}"
