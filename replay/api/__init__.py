"""What users call from Python."""

from .messages_api import FindingsError, MessagesAPI, check, raise_for

__all__ = ["FindingsError", "MessagesAPI", "check", "raise_for"]
