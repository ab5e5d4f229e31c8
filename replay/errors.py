"""The exceptions that mean bad input or bad usage, as opposed to a broken loop."""

from __future__ import annotations

from collections.abc import Iterable


class ReplayError(Exception):
    """Something that the user can mend. Its text is complete, so no traceback is needed."""


class FileError(ReplayError):
    """A file cannot be read or written."""

    def __init__(self, file: object, problem: str, line: int | None = None) -> None:
        super().__init__(file, problem, line)
        self.file = str(file)
        self.problem = problem
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.problem}"


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A suffix for an error message, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f"; did you mean `{close[0]}`?" if close else ""
