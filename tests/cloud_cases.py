"""Cases for the rules about the clouds. They carry no examples, since `verify` would send those to the Claude API."""

from converse_client import CACHE_POINT, answered, document, result, turn
from support import body, post

from replay.rules.examples import PNG

SONNET_4_6 = "anthropic.claude-sonnet-4-6"
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
BASH = {"type": "bash_20250124", "name": "bash"}


def _posting(path, version, messages, fields):
    request = body(*messages, **{"anthropic_version": version, "model": None} | fields)

    def play(api):
        api.reply("ok")
        post(api.url, {key: value for key, value in request.items() if value is not None}, path, anthropic_version=None)

    return play


def on_bedrock(*messages, id=f"us.{SONNET_4_6}", **fields):
    """A field that is `None` is left out."""
    return _posting(f"/model/{id}/invoke", "bedrock-2023-05-31", messages, fields)


def on_vertex(*messages, id="claude-sonnet-4-6", **fields):
    path = f"/v1/projects/p/locations/global/publishers/anthropic/models/{id}:rawPredict"
    return _posting(path, "vertex-2023-10-16", messages, fields)


def on_converse(request):
    def play(api):
        post(api.reply("ok").url, request, f"/model/us.{SONNET_4_6}/converse", anthropic_version=None)

    return play


def _saying(*blocks):
    return on_converse({"messages": [turn("user", *blocks)]})


_PICTURE = {"image": {"format": "png", "source": {"bytes": PNG}}}
_VIDEO = {"video": {"format": "mp4", "source": {"bytes": "AAAA"}}}
CLOUD_CASES = {
    "converse-tool-config-missing": lambda bad: on_converse(answered(result()) | ({"toolConfig": None} if bad else {})),
    "converse-value-invalid": lambda bad: on_converse(answered(result("a", {"json": [1] if bad else {"n": 1}}))),
    "converse-cache-point-first": lambda bad: _saying(*[CACHE_POINT][:bad], "Hi"),
    "converse-content-empty": lambda bad: on_converse(answered(result("a", {"text": "" if bad else "Nothing"}))),
    "converse-document-invalid": lambda bad: _saying("Read", document("notes.txt" if bad else "notes")),
    "converse-media-unsupported": lambda bad: _saying("Look", *[_VIDEO][:bad]),
    "converse-media-over-limit": lambda bad: _saying("Look", *[_PICTURE] * (20 + bad)),
    "cloud-body-invalid": lambda bad: on_bedrock(stream=bad or None),
    "bedrock-automatic-caching": lambda bad: (on_bedrock if bad else on_vertex)(
        "word " * 3000, cache_control={"type": "ephemeral"}
    ),
    "cloud-model-id": lambda bad: on_bedrock(id="claude-sonnet-4-6" if bad else f"eu.{SONNET_4_6}"),
    "cloud-feature-unsupported": lambda bad: on_bedrock(tools=[SEARCH if bad else BASH]),
}
