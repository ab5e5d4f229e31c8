"""The exceptions that mean bad input or bad usage, as opposed to a broken loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any

from .secrets.patterns import mask


class ReplayError(Exception):
    """Something that the user can mend. Its text is complete, so no traceback is needed, and has no secret."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(mask(part) if isinstance(part, str) else part for part in parts))


class FileError(ReplayError):
    """A file cannot be read or written."""

    def __init__(self, file: object, problem: str, line: int | None = None) -> None:
        super().__init__(file, problem, line)
        self.file = str(file)
        self.problem = mask(problem)
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.problem}"


class CallbackError(ReplayError):
    """A function of the user's raised what is this error's cause."""


class InternalError(Exception):
    """A bug of ours, whose traceback is this error's cause."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"a bug in messages-replay, and not in your code, raised {mask(repr(cause))}; please report it"
        )
        self.__cause__ = cause


@contextmanager
def calling_back(what: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `pytest.fail` and `pytest.skip` raise no `Exception`.
        places = (
            f" at {frame.f_code.co_filename}:{line}"
            for frame, line in walk_tb(error.__traceback__)
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in (__package__, "importlib")
        )
        raise CallbackError(f"{what} raised {error!r}{next(places, '')}") from error


def hides_our_frames(raised: Any) -> bool:
    """As a module's `__tracebackhide__`, it leaves pytest only the user's line to show for a mistake of theirs."""
    return raised is not None and isinstance(raised.value, ReplayError | AssertionError)


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A suffix for an error message, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f"; did you mean `{close[0]}`?" if close else ""
