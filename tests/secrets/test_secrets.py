"""What counts as a secret, scrubbing it from a cassette, and finding it with `check`."""

import base64
import json
import uuid
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recordings import api_key, cassette, entry, har, line_with, message, noise, packed, sse, vcrpy, write
from support import assistant, body, cli, cli_process, echo, results_for, text, tool, tool_result, tool_use, user

import replay
from replay.cassette.build import cassette_from_interactions
from replay.cassette.files import save_cassette
from replay.cassette.format import cassette_text
from replay.cassette.scrubbing import scrubbed
from replay.protocol.traffic import Answer, Envelope, Interaction
from replay.secrets.patterns import SCRUBBED, mask

pytestmark = pytest.mark.usefixtures("in_tmp_path")

KEY = api_key()
TOKEN = noise(32, "token")


def b64(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


PEM = "\n".join(
    ["-----BEGIN RSA PRIVATE " + "KEY-----", noise(64), noise(64, "b"), "-----END RSA PRIVATE " + "KEY-----"]
)
SHAPED = {
    "an Anthropic key": KEY,
    "an OpenAI key": "sk-proj-" + noise(80),
    "an OpenRouter key": "sk-or-v1-" + noise().encode().hex(),
    "a Groq key": "gsk_" + noise(52),
    "an xAI key": "xai-" + noise(80),
    "a Hugging Face token": "hf_" + noise(34),
    "an AWS access key": "AKIA" + noise(16).upper(),
    "a Bedrock key": "ABSK" + base64.b64encode(b"BedrockAPIKey-" + noise(70).encode()).decode(),
    "a Google key": "AIza" + noise(35),
    "a Google token": "ya29." + noise(90),
    "a GitHub token": "ghp_" + noise(36),
    "a GitLab token": "glpat-" + noise(20),
    "a Slack token": "xoxb-" + "1827364551-" + noise(24),
    "a Stripe key": "sk_live_" + noise(24),
    "an npm token": "npm_" + noise(36),
    "a PyPI token": "pypi-AgE" + noise(90),
    "a JWT": ".".join([b64({"alg": "HS256"}), b64({"sub": "someone"}), noise(43)]),
    "a private key": PEM,
}
IN_CONTEXT = [
    "Authorization: Bearer {}",
    "send it with bearer {} please",
    "postgres://app:{}@db.internal/shop",
    '{{"api_key": "{}", "n": 1}}',
    '{{"inner": "{{\\"accessToken\\":\\"{}\\"}}"}}',
    "{{'db_password': '{}'}}",
    "export SHOP_API_KEY={}",
    "https://shop.internal/?access_token={}&page=2",
    "Größe İ client_secret: {}",
]
HARMLESS = [
    "the task-ant-colony-optimisation-algorithm is slow",
    "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
    "the bearer of-this-letter-is-my-friend",
    "postgres://app:${DB_PASSWORD}@db/shop",
    '{"api_key": "<API_KEY>", "password": "", "secret": "REDACTED", "max_tokens": "1024"}',
    "password: required",
    "api_key = os.environ.get",
    "access_token=getAccessToken()",
    '{"next_page_token": "' + TOKEN + '"}',
    noise(60) + "_hf_" + noise(60),
    "-----BEGIN PRIVATE " + "KEY-----\n...\n-----END PRIVATE " + "KEY-----",
]


def recorded(*pairs):
    answers = [answer if isinstance(answer, Answer) else Answer(answer) for _, answer in pairs]
    return cassette_from_interactions([Interaction(p[0], answer=a) for p, a in zip(pairs, answers, strict=True)], "x")


def clean_text(*pairs, patterns=(), known=()):
    return cassette_text(scrubbed(recorded(*pairs), patterns, known))


def secrets_found(file, *flags):
    result = cli("check", file, "--format", "json", *flags)
    report = json.loads(result.stdout)
    assert not report["errors"]
    found = [finding for finding in report["findings"] if finding["rule"] == "secret-in-recording"]
    assert result.exit_code == 1 or not found
    return found


@pytest.mark.parametrize("kind", SHAPED)
def test_each_shape_is_masked_and_named(kind, tmp_path):
    assert mask(f"use ({SHAPED[kind]}) today") == f"use ({SCRUBBED}) today"
    [finding] = secrets_found(write(tmp_path / "r.json", json.dumps(body(f"use {SHAPED[kind]} today"))))
    assert finding["message"] == f"the request holds {kind}"


@pytest.mark.parametrize("template", IN_CONTEXT)
def test_a_token_is_known_by_where_it_stands(template, tmp_path):
    assert mask(template.format(TOKEN)) == template.format(SCRUBBED)
    assert len(secrets_found(write(tmp_path / "r.json", json.dumps(body(template.format(TOKEN)))))) == 1


@pytest.mark.parametrize("words", HARMLESS)
def test_ordinary_text_is_left_alone(words):
    assert mask(words) == words


@pytest.mark.parametrize("before", ["\\n", "%20", "KEY_", "/v1/"])
def test_a_key_after_an_escape(before):
    assert mask(before + SHAPED["a GitHub token"]) == before + SCRUBBED


@given(st.lists(st.sampled_from([*SHAPED.values(), *IN_CONTEXT, *HARMLESS, TOKEN, '"', "\\", "\n", "password="])))
def test_no_neighbour_hides_a_key(pieces):
    assert KEY[-30:] not in mask(" ".join([*pieces, KEY, *pieces]))


@pytest.mark.slow
def test_hostile_text_does_not_stall_the_search(tmp_path):
    """A quadratic pattern needs hours for this, and `cli_process` gives up after two minutes."""
    units = ["eyJ", "-eyJ", "sk-", "://a:", "a://@", 'password":"\\', "password=", "org ", "bearer ", " ", "\\", "<"]
    units += [PEM[:32], "secret'", 'secret":"a', "{", "AKIA"]
    texts = [f'{uuid.uuid4()} @ "password":"' + unit * (400_000 // len(unit)) for unit in units]
    assert cli_process("check", write(tmp_path / "r.json", json.dumps(body(user(*texts))))).returncode in (0, 1)


def test_fields_are_scrubbed_and_so_are_their_repeats():
    server = {"type": "url", "name": "shop", "url": "https://mcp.example.com", "authorization_token": TOKEN}
    request = body("I am user-48213", mcp_servers=[server], metadata={"user_id": "user-48213"})
    error = Answer.error(400, f"{TOKEN} was refused for your organization ({(org := uuid.uuid4())})")
    written = clean_text((request, error), (request, Answer(f"proxy: bad key {KEY}", 502)))
    assert not any(secret in written for secret in (TOKEN, "48213", str(org), KEY))
    assert f"I am {SCRUBBED}" in written
    assert f"proxy: bad key {SCRUBBED}" in written


def test_a_plain_password_goes_from_a_result_and_stays_in_the_models_call():
    call = message(tool_use(input={"password": "mellon", "api_key": TOKEN, "id": KEY}), stop_reason="tool_use")
    second = body("Open", echo(call), results_for(call, '{"password": "hunter2", "user": "bob"}'))
    first, last = scrubbed(recorded((body("Open"), call), (second, message(id="msg_2"))), []).turns
    assert first.content[0]["input"] == {"password": "mellon", "api_key": SCRUBBED, "id": SCRUBBED}
    assert last.messages[0]["content"][0]["content"] == f'{{"password": "{SCRUBBED}", "user": "bob"}}'
    assert last.parent is first


@pytest.mark.parametrize("field", ["signature", "usage", "encrypted_content"])
def test_a_long_input_is_searched_though_the_api_keeps_blobs_under_its_name(field, tmp_path):
    call = message(tool_use(input={field: "word " * 100 + KEY}), stop_reason="tool_use")
    assert KEY not in clean_text((body(), call))
    assert secrets_found(write(tmp_path / "r.yaml", vcrpy(entry(response=call))))
    elsewhere = entry(response=json.dumps(call["content"][0]["input"]), url=OTHER)
    assert secrets_found(write(tmp_path / "r.yaml", vcrpy(entry(), elsewhere)))


def test_secrets_as_keys_stay_apart():
    call = message(tool_use(input={KEY: 1, api_key("b"): 2}), stop_reason="tool_use")
    [turn] = scrubbed(recorded((body(), call)), []).turns
    assert turn.content[0]["input"] == {SCRUBBED: 1, f"{SCRUBBED} 1": 2}


def test_what_replay_needs_survives_even_a_greedy_pattern():
    blob = f"AAAA/{SHAPED['a Google key']}/12345"
    schema = {
        "type": "object",
        "properties": {
            "password": {"type": "string", "default": "letmein", "pattern": "[0-9]{4}"},
            "title": {"type": "string"},
        },
        "required": ["password"],
    }
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": blob}}
    found = {"type": "web_search_result", "encrypted_content": blob}
    response = message(
        {"type": "thinking", "thinking": "hm", "signature": blob},
        {"type": "redacted_thinking", "data": blob},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]},
        tool_use("toolu_0123", "lookup2"),
    ) | {"container": {"id": "container_1", "expires_at": "2026-01-01T00:00:00Z"}}
    pair = body(user(image), tools=[tool("lookup2", input_schema=schema)]), response
    assert clean_text(pair, patterns=[r"\d+"]) == cassette_text(recorded(pair))


def test_a_real_key_goes_even_from_a_schema_or_a_name():
    schema = {"type": "object", "properties": {"key": {"type": "string", "description": "ask ACME-17", "default": KEY}}}
    written = clean_text((body(model=KEY, tools=[tool(input_schema=schema)]), message()), patterns=[r"ACME-\d+"])
    assert KEY not in written
    assert "ACME" not in written


@pytest.mark.parametrize("cut", [1, 5, 20, 100])
def test_a_secret_split_over_blocks_or_unknown_deltas(cut, tmp_path):
    deltas = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "new", "bit": b}} for b in (KEY[:cut], KEY[cut:])
    ]
    notes = {"events": [{"block": 0, "event": event} for event in deltas]}
    for answer in (Answer(message(f"It is {KEY[:cut]}", f"{KEY[cut:]}.")), Answer(message(), stream=notes)):
        written = clean_text((body(), answer))
        assert KEY[cut:] not in written
        assert KEY[13:20] not in written
        assert secrets_found(write(tmp_path / "c.yaml", cassette_text(recorded((body(), answer)))))
        assert not secrets_found(write(tmp_path / "c.yaml", written))


def test_stream_notes_are_scrubbed():
    end = {"type": "error", "error": {"type": "api_error", "message": f"bad {KEY}"}}
    notes = {"partial_json": {"0": f'{{"api_key": "{TOKEN}'}, "end": end, "message_delta": {"hint": api_key("b")}}
    written = clean_text((body(), Answer(message(tool_use()), stream=notes)))
    assert not any(secret in written for secret in (KEY, TOKEN, api_key("b")))


def test_the_kept_headers_are_scrubbed(tmp_path):
    error = Answer.error(429, "Slow down")
    error.headers = {"retry-after": TOKEN}
    source = cassette_from_interactions(
        [Interaction(body(), envelope=Envelope("2023-06-01", (KEY,)), answer=error)], "x"
    )
    assert secrets_found(write(tmp_path / "c.yaml", cassette_text(source)))
    clean = scrubbed(source, [r"\d+"], [TOKEN])
    assert clean.envelope == clean.turns[0].envelope == Envelope("2023-06-01", (SCRUBBED,))
    assert clean.turns[0].answer.headers == {"retry-after": SCRUBBED}


def test_known_secrets_and_patterns_and_scrubbing_twice():
    source = recorded((body("open sesame for code=ab12 and x"), message("open sesame")))
    before = cassette_text(source)
    patterns = [r"(?<=code=)\S+", "z*"]
    once = scrubbed(source, patterns, ["open sesame", "x"])
    assert once.turns[0].messages[0]["content"] == f"{SCRUBBED} for code={SCRUBBED} and x"
    assert cassette_text(scrubbed(once, [*patterns, "rubb"])) == cassette_text(once)
    assert cassette_text(source) == before


def test_shared_objects_stay_shared():
    tools = [tool(description=KEY)]
    first, second = scrubbed(recorded(*[(body(q, tools=tools), message(id=q)) for q in "ab"]), []).turns
    assert first.fields is second.fields
    assert first.fields["tools"][0]["description"] == SCRUBBED


def conversation(secret):
    """Its requests and responses differ from another's in nothing but secrets and ids."""
    fields = {"system": f"Sign with {secret}.", "metadata": {"user_id": secret[-12:]}, "tools": [tool()]}
    call = message(tool_use(f"toolu_{noise(8, secret)}"), stop_reason="tool_use", id=f"msg_{noise(8, secret)}")
    opening = [f"My key is {secret}, thanks"]
    result = results_for(call, json.dumps({"access_token": noise(30, secret), "ok": True}))
    return [
        (body(*opening, **fields), call),
        (body(*opening, echo(call), result, **fields), message(id=call["id"] + "b")),
    ]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_scrubbed_cassette_replays_against_the_real_client_with_no_drift(order, tmp_path):
    pairs = [*conversation(KEY), *conversation(api_key("b"))]
    save_cassette(scrubbed(recorded(*pairs), []), file := tmp_path / "c.yaml")
    assert "sk-ant" not in file.read_text()
    with replay.MessagesAPI(file) as api:
        ids = [api.client.messages.create(**pairs[n][0]).id for n in order]
    assert ids == [pairs[n][1]["id"] for n in order]
    assert api.findings == []
    assert cli("check", file).exit_code == 0


def test_a_placeholder_hides_no_other_drift(tmp_path):
    save_cassette(scrubbed(recorded((body(f"Use {KEY} now"), message())), []), tmp_path / "c.yaml")
    with replay.MessagesAPI(tmp_path / "c.yaml") as api:
        api.client.messages.create(**body(f"Use {KEY} later"))
    assert [finding.rule for finding in api.findings] == ["request-drift"]
    assert KEY[13:] not in repr(api.findings)


@pytest.mark.parametrize("secret", ["ACME-" + "7" * 200, 'ACME-"7"\n77777777'], ids=["cut by the diff", "escaped"])
def test_findings_hide_what_a_pattern_matches(secret, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.messages-replay]\nscrub = ['ACME-\\d{200}', 'ACME-\"7\"\\s7+']")
    save_cassette(recorded((body("Use it now"), message())), tmp_path / "c.yaml")
    with replay.MessagesAPI(tmp_path / "c.yaml", ignore="type-unfamiliar") as api:
        api.client.messages.create(**body(user("Use it now", {"type": "note", "of": [secret]})))
    assert [finding.rule for finding in api.findings] == ["request-drift"]
    assert SCRUBBED in api.findings[0].notes[1]
    assert "777" not in repr(api.findings)


def test_a_single_request_s_findings_hide_it_too(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.messages-replay]\nscrub = ['ACME-7+']")
    [finding] = replay.check(body(user(tool_result("ACME-777"))))
    assert f"blocks: {SCRUBBED}." in finding.message


def other_stream(secret):
    chunks = [{"choices": [{"delta": {"content": secret[n : n + 9]}}]} for n in range(0, len(secret), 9)]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


OTHER = "https://other.example/v1/chat"
CALL = message(tool_use(input={"note": KEY}), stop_reason="tool_use")
PLANTED = {
    "x-api-key": vcrpy(entry(headers={"X-Api-Key": KEY})),
    "bearer": vcrpy(entry(headers={"Authorization": f"Bearer {TOKEN}"})),
    "basic": vcrpy(entry(headers={"Proxy-Authorization": f"Basic {TOKEN}"})),
    "any header": vcrpy(entry(headers={"X-Debug": KEY})),
    "cookie": vcrpy(entry(response_headers={"Set-Cookie": f"session={TOKEN}; Path=/"})),
    "other header": vcrpy(entry(), entry(url=OTHER, headers={"x-goog-api-key": TOKEN})),
    "other url": vcrpy(entry(), entry(url=f"{OTHER}?api_key={TOKEN}")),
    "other form": vcrpy(entry(), entry(f"grant_type=code&client_secret={TOKEN}", url=OTHER)),
    "other json": vcrpy(entry(), entry(response=packed({"access_token": TOKEN}), url=OTHER)),
    "other stream": vcrpy(entry(), entry(response=other_stream(KEY), url=OTHER)),
    "only other traffic": vcrpy(entry(url=OTHER, headers={"api-key": TOKEN})),
    "gzip": vcrpy(entry(response=packed(message(KEY)))),
    "deflate": vcrpy(
        entry(None, zlib.compress(sse(message(KEY)).encode()), response_headers={"Content-Encoding": "deflate"})
    ),
    "gzip file": packed(vcrpy(entry(body(KEY)))),
    "text deltas": vcrpy(entry(response=sse(message(KEY)))),
    "input deltas": vcrpy(entry(response=packed(sse(CALL)))),
    "half an event": vcrpy(entry(response=sse(message(), end="cut") + f'event: x\ndata: {{"text": "{KEY}')),
    "error": vcrpy(entry(response=f"bad key {KEY}", status=502)),
    "unreadable request": vcrpy(entry(f'{{"model": "{KEY}', status=400)),
    "mcp": vcrpy(entry(body(mcp_servers=[{"type": "url", "name": "a", "url": OTHER, "authorization_token": TOKEN}]))),
    "result": vcrpy(entry(body("a", assistant(tool_use()), user(tool_result(content=f'{{"password":"{TOKEN}"}}'))))),
    "har query": har(body(), message(), queryString=[{"name": "key", "value": KEY}]),
    "cassette": cassette({"response": "a"}, {"response": [{"name": "f", "input": {"api_key": TOKEN}}]}),
    "cassette results": cassette({"response": [{"name": "f"}], "results": [KEY]}),
    "cassette code": cassette({"code": f"print('{KEY}')"}),
    "cassette condition": cassette({"when": {"text": f"Is {KEY} valid?"}, "response": "a"}),
    "cassette condition's pattern": cassette({"when": {"system": {"pattern": f"api_key={TOKEN}"}}, "response": "a"}),
    "cassette token count": cassette({"input_tokens": 5, "extra": {"note": KEY}}),
    "drill": cassette({"response": "a"}, drill={"rule": "answer-missing", "answer": KEY}),
    "description": cassette({"response": "a"}, description=KEY),
    "comment": cassette({"response": "a"}) + f"# made with {KEY}\n",
    "bare stream": "\n".join(line[6:] for line in sse(message(KEY)).splitlines() if line.startswith("data")),
}


@pytest.mark.parametrize("name", PLANTED)
def test_check_finds_it_once_and_no_format_shows_it(name, tmp_path):
    file = write(tmp_path / "recording", PLANTED[name])
    assert len(secrets_found(file)) == 1
    for output in ("text", "json", "github", "junit"):
        shown = cli("check", file, "--format", output).output
        assert "secret-in-recording" in shown
        assert not any(secret[n : n + 8] in shown for secret in (KEY, TOKEN) for n in range(13, len(secret) - 8))
    assert not secrets_found(file, "--ignore", "secret-in-recording")


@pytest.mark.parametrize("name", ["x-api-key", "cookie", "other url", "mcp", "har query", "cassette", "comment"])
def test_the_line_is_the_one_that_shows_it(name, tmp_path):
    file = write(tmp_path / "recording", PLANTED[name])
    assert secrets_found(file)[0]["line"] == line_with(file, KEY if KEY in PLANTED[name] else TOKEN)


def test_the_line_in_a_long_body_in_har_headers_and_in_a_compressed_body(tmp_path):
    for content in (
        vcrpy(entry(body("word " * 200 + KEY))),
        har(body(), message(), headers={"a": "b", "X-Api-Key": KEY}),
    ):
        file = write(tmp_path / "recording", content)
        assert secrets_found(file)[0]["line"] == line_with(file, KEY)
    file = write(tmp_path / "recording", vcrpy(entry(response=packed(message(KEY))), entry(body(api_key("b")))))
    assert secrets_found(file)[0]["line"] == line_with(file, "!!binary") - 1


def test_a_key_in_every_request_is_one_finding(tmp_path):
    [finding] = secrets_found(write(tmp_path / "r.yaml", vcrpy(*[entry(headers={"x-api-key": KEY}) for _ in range(3)])))
    assert (finding["request"], finding["notes"]) == (1, ["it comes again in 2 more places"])


@pytest.mark.parametrize(
    "value",
    [
        *(
            "REDACTED",
            "<API_KEY>",
            "[FILTERED]",
            "dummy",
            "",
            "${KEY}",
            "Bearer <scrubbed>",
            "my-api-key-12345",
            "****",
        ),
        *("sk-ant-api03-" + tail for tail in ("x" * 90, "dummy-key-for-the-tests", "test-" + noise(20))),
    ],
)
def test_a_placeholder_is_no_secret(value, tmp_path):
    assert cli("check", write(tmp_path / "r.yaml", vcrpy(entry(headers={"authorization": value})))).exit_code == 0


def test_ids_of_users_and_routing_cookies_fail_nothing(tmp_path):
    headers = {"set-cookie": f"_cfuvid={TOKEN}; path=/", "anthropic-organization-id": str(uuid.uuid4())}
    content = vcrpy(entry(body(metadata={"user_id": TOKEN}), response_headers=headers))
    assert cli("check", write(tmp_path / "r.yaml", content)).exit_code == 0


def test_the_users_patterns_are_found_and_never_quoted(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.messages-replay]\nscrub = ['ACME-\\d+']")
    request = body("ACME-5521", assistant(tool_use()), user(tool_result("ACME-5521")))
    result = cli("check", write(tmp_path / "r.yaml", vcrpy(entry(request))))
    assert "a match of `scrub` pattern 1" in result.output
    assert "tool-result-" in result.output
    assert "5521" not in result.output


def test_a_scrubbed_condition_is_no_match_of_the_users_pattern(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.messages-replay]\nscrub = ['(?<=code=)\\S+']")
    assert secrets_found(write(tmp_path / "c.yaml", cassette({"when": {"text": "code=ab12"}, "response": "a"})))
    with replay.MessagesAPI(ignore="turns-unplayed") as api:
        api.when(text="code=ab12").reply("a")
        api.save("saved.yaml")
    assert not secrets_found("saved.yaml")


def test_no_diff_shows_part_of_a_secret(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.messages-replay]\nscrub = ['<<.*>>']")

    def marked(words):
        return {"system": [text("word " * 3000 + f"<<{words * 30}>>", cache_control={"type": "ephemeral"})]}

    first = message() | {"usage": {"input_tokens": 4000, "output_tokens": 1}}
    second = body("a", echo(first), "b", **marked("quince "))
    shown = cli(
        "check", write(tmp_path / "r.yaml", vcrpy(entry(body("a", **marked("medlar ")), first), entry(second)))
    ).output
    assert "cache-invalidated" in shown
    assert "quince" not in shown


@pytest.mark.parametrize("output", ["text", "json", "github", "junit"])
@pytest.mark.parametrize("secret", [KEY, "ACME-5521"], ids=["key", "pattern"])
def test_an_error_does_not_quote_a_secret(output, secret, tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.messages-replay]\nscrub = ['ACME-\\d+']")
    for content in (cassette({"response": "a", secret: 1}), f"{secret}: 1\n{secret}: 2\n"):
        result = cli("check", write(tmp_path / "c.yaml", content), "--format", output)
        assert result.exit_code == 2
        assert secret[5:24] not in result.output
