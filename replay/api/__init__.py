"""What users call from Python."""

from .messages_api import MessagesAPI
from .verdict import FindingsError, check, raise_for

__all__ = ["FindingsError", "MessagesAPI", "check", "raise_for"]
