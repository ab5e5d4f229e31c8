"""Making report pages, and reading them without a browser."""

import contextlib
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import anthropic
import loops
import orjson
from support import body, echo, post, results_for, tool, user

import replay
from replay.report.page import Section, write_report
from replay.report.text import Outcome

_VOID = {"meta", "link", "img", "input"}
HOSTILE = (
    '</div></details></style></script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">{{ 7*7 }}'
)
# A loop that starts quickly, since it imports no SDK. Its argument names its bug.
SMALL_LOOP = """
import json, os, sys, urllib.error, urllib.request

bug, messages = sys.argv[1], [{"role": "user", "content": "Look it up."}]
headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01", "content-type": "application/json"}
tools = [{"name": "lookup", "description": "Finds a site.", "input_schema": {"type": "object"}}]
while True:
    body = {"model": "claude-sonnet-5", "max_tokens": 1024, "tools": tools, "messages": messages}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        response = json.load(urllib.request.urlopen(request))
    except OSError as error:
        sys.exit(f"the request failed: {error}")
    if response["stop_reason"] != "tool_use":
        blocks = [response["content"][0]] if bug == "first-block-only" else response["content"]
        print(response["stop_reason"], *(block.get("text", "") for block in blocks))
        break
    calls = [block for block in response["content"] if block["type"] == "tool_use"]
    results = []
    for call in calls[:1] if bug == "first-call-only" else calls:
        is_known = call["name"] == "lookup"
        content = f"Found {call['id']}." if is_known else "There is no such tool."
        results.append({"type": "tool_result", "tool_use_id": call["id"], "content": content, "is_error": not is_known})
    messages += [{"role": "assistant", "content": response["content"]}, {"role": "user", "content": results}]
"""


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, {name: value or "" for name, value in attrs})
        if tag in _VOID:
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def select(root, *classes):
    return [element for element in root.iter() if set(classes) <= set(element.get("class", "").split())]


def words(element):
    return " ".join("".join(element.itertext()).split())


def texts(root, *classes):
    return [words(element) for element in select(root, *classes)]


def read_page(file):
    """Gives the body. Every page must be well formed, with unique ids and no link that leads nowhere."""
    parser = _Parser()
    parser.feed(file.read_text(encoding="utf-8"))
    page = parser.builder.close().find("body")
    ids = [element.get("id") for element in page.iter() if element.get("id")]
    assert len(ids) == len(set(ids))
    assert {link.get("href") for link in page.iter("a")} <= {f"#{id}" for id in ids}
    return page


def section_of(api, title="run", facts=""):
    api._close(cut_short=False)
    return Section.of_run(title, api._fake, Outcome.of(0 if api._fake.verdict.passed else 1, facts))


def write_page(file, title, sections, **options):
    write_report(file, title, Outcome.of(max(section.outcome.status for section in sections)), sections, **options)


def page_of(api, folder, **options):
    write_page(folder / "page.html", "run", [section_of(api)], **options)
    return read_page(folder / "page.html")


def played(cassette, change=None, **options):
    api = replay.MessagesAPI(cassette, **options)
    with contextlib.suppress(anthropic.APIStatusError):
        loops.run(api.client, change)
    return api


def long_run(requests, rewrite=lambda messages: messages):
    """Results of 5 KB, and a cache marker that moves to the last of them, as in real loops."""
    api = replay.MessagesAPI().tool_rounds(requests - 1)
    messages = [user("Survey every site.")]
    for number in range(requests):
        marked = user(messages[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}})
        response = post(api.url, orjson.dumps(body(*rewrite([*messages[:-1], marked]), tools=[tool()]))).json()
        rows = "\n".join(f"site {number} row {row}: the formwork passed inspection" for row in range(110))
        messages += [echo(response), results_for(response, rows)]
    return api


def hostile_run(payload=HOSTILE):
    """`payload` in every place where a client, a cassette or a test can put text."""
    api = replay.MessagesAPI()
    call = {"type": "tool_use", "id": "toolu_1", "name": payload, "input": {payload: payload}}
    api.reply(payload, call, {"type": payload, payload: payload}, stop_reason="tool_use").reply(payload)
    fields = {"system": payload, "tools": [tool(description=payload)], "model": payload}
    response = post(api.url, body(payload, **fields)).json()
    result = {"type": "tool_result", "tool_use_id": payload, "content": payload, "is_error": payload}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": payload}}
    remote = {"type": "image", "source": {"type": "url", "url": f"{api.url}/pixel.png"}}
    post(api.url, body(payload, echo(response), user(result, image, remote), {"role": payload}, **fields))
    post(api.url, body(payload, container=payload, tools=[tool(payload)], **{payload: payload}))
    return api
