"""The tools and the question that every Python agent here uses."""

MODEL = "claude-sonnet-5"
QUESTION = "Can project P-104 pour concrete tomorrow? Check its status, the weather and the permit."
CALLERS = ["direct", "code_execution_20260120"]
SERVER_TOOLS = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "code_execution_20260120", "name": "code_execution"},
]


def get_project_status(project_id: str) -> str:
    """The phase, progress and next milestone of a construction project."""
    return "Foundations, 80% done. The formwork passed inspection."


def get_site_weather(project_id: str) -> str:
    """Tomorrow's forecast for a project's site."""
    return "Dry, 14 °C, light wind."


def get_permit_state(project_id: str) -> str:
    """The state of a project's building permit."""
    return "Approved, valid until June."


FUNCTIONS = [get_project_status, get_site_weather, get_permit_state]
