"""What users call from Python."""

from .checking import check
from .messages_api import MessagesAPI
from .verdict import FindingsError, verdict_of

__all__ = ["FindingsError", "MessagesAPI", "check", "verdict_of"]
