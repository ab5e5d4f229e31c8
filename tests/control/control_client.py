"""A server with the control routes, and a client that holds each of its answers to the OpenAPI file."""

import json
import re
from contextlib import closing, contextmanager
from functools import cache

import httpx2
from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012
from support import ROOT

from replay.control.fakes import Maker
from replay.control.routes import Control
from replay.settings import Settings
from replay.transport.server import Server

SCHEMAS = {file.name: json.loads(file.read_text("utf-8")) for file in (ROOT / "schemas").glob("*.json")}
OPENAPI = SCHEMAS["control.openapi.json"]
REGISTRY = Registry().with_resources((name, DRAFT202012.create_resource(data)) for name, data in SCHEMAS.items())
http = httpx2.Client(trust_env=False, verify=False, timeout=60)


@cache
def validator(*steps):
    pointer = "/".join(step.replace("/", "~1") for step in (*steps, "content", "application/json", "schema"))
    return Draft202012Validator({"$ref": f"control.openapi.json#/{pointer}"}, registry=REGISTRY)


def hold_to_openapi(method, path, sent, response):
    if response.status_code >= 400:
        assert response.status_code < 500, response.text
        assert str(response.status_code) in OPENAPI["components"]["responses"]["Error"]["description"]
        validator("components", "responses", "Error").validate(response.json())
        return
    operation = "paths", re.sub("[0-9a-f]{32}", "{id}", path.partition("?")[0]), method.lower()
    validator(*operation, "responses", str(response.status_code)).validate(response.json())
    if sent is not None:
        validator(*operation, "requestBody").validate(sent)


class ControlClient:
    def __init__(self, url):
        self.url = url

    def send(self, method, path="", body=None, **options):
        path = f"/_replay/fakes{path}"
        response = http.request(method, self.url + path, json=body, **options)
        hold_to_openapi(method, path, body, response)
        return response

    def create(self, *turns, **fields):
        turns = [{"response": turn} if isinstance(turn, str) else turn for turn in turns]
        response = self.send("POST", body=({"turns": turns} if turns else {}) | fields)
        assert response.status_code == 201, response.text
        return response.json()

    def append(self, fake, *turns):
        return self.send("POST", f"/{fake['id']}/turns", {"turns": list(turns)})

    def show(self, fake):
        return self.send("GET", f"/{fake['id']}").json()

    def end(self, fake, query=""):
        return self.send("DELETE", f"/{fake['id']}{query}").json()


@contextmanager
def serving(folder=ROOT, token=None, **options):
    control = Control(Maker(Settings().with_options(options), folder.resolve()), token)
    with closing(Server(control.handle)) as server:
        yield ControlClient(server.url)
    control.fakes.end_all()


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def rules_of(verdict):
    return [finding["rule"] for finding in verdict["findings"]]


def said(response):
    return response.json()["content"][-1]["text"]
