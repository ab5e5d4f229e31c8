"""The evidence and the pages that rules of several families cite."""

from .registry import DOCS

LOGS = "C: logs of live calls"
LOGS_AND_REPORTS = f"{LOGS} and bug reports"
CACHING_EVIDENCE = "B: the prompt caching page"

REFERENCE_PAGE = f"{DOCS}/api/messages/create"
ERRORS_PAGE = f"{DOCS}/api/errors"
TOOL_PAGES = f"{DOCS}/agents-and-tools/tool-use"
DEFINING_TOOLS_PAGE = f"{TOOL_PAGES}/define-tools"
HANDLING_CALLS_PAGE = f"{TOOL_PAGES}/handle-tool-calls"
SERVER_TOOLS_PAGE = f"{TOOL_PAGES}/server-tools"
CACHING_PAGE = f"{DOCS}/build-with-claude/prompt-caching"
STOP_REASONS_PAGE = f"{DOCS}/build-with-claude/handling-stop-reasons"
SYSTEM_MESSAGES_PAGE = f"{DOCS}/build-with-claude/mid-conversation-system-messages"
THINKING_PAGE = f"{DOCS}/build-with-claude/thinking"
