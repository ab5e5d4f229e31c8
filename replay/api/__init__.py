"""What users call from Python."""

from .checking import check
from .messages_api import MessagesAPI
from .verdict import FindingsError, raise_for

__all__ = ["FindingsError", "MessagesAPI", "check", "raise_for"]
