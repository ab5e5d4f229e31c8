"""What users call from Python. It loads on first use, since every pytest run imports `harness` from here."""

from typing import TYPE_CHECKING

__all__ = ["FindingsError", "MessagesAPI", "check", "raise_for"]

if TYPE_CHECKING:
    from .messages_api import FindingsError, MessagesAPI, check, raise_for
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import messages_api

        return getattr(messages_api, name)
