"""`migrate`, which moves a suite's vcrpy files over."""

import json
from pathlib import Path

import pytest
import yaml
from recordings import ORPHAN, api_key, cassette, entry, har, message, sse, vcrpy, write
from support import body, cli, echo, results_for, tool, tool_use, user

import replay
from replay.rules.examples import PNG
from replay.settings import find_settings

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CALL = message(tool_use(), stop_reason="tool_use")
FIRST = body("Look it up", tools=[tool()])
SECOND = body("Look it up", echo(CALL), results_for(CALL), tools=[tool()])
LOOP = vcrpy(entry(FIRST, CALL), entry(SECOND | {"stream": True}, sse(message("Done", id="msg_2"))))
OPENAI = entry({"input": "Hi"}, {"output": "Hello"}, url="https://user:word@api.openai.com/v1/responses?key=1")
FOLDER = Path("tests/cassettes/test_agent")


@pytest.fixture(autouse=True)
def project(in_tmp_path):
    write(Path("pyproject.toml"), "")


def migrate(*arguments, status=0):
    result = cli("migrate", *arguments)
    assert result.exit_code == status, result.output
    return result.output


def advised_settings(output):
    write(Path("pyproject.toml"), output[output.index("[tool.") :].partition("\n\n")[0])
    return find_settings()


def test_without_write_nothing_changes():
    file = write(FOLDER / "test_loop[a].yaml", LOOP)
    output = migrate("tests")
    assert f"can move  {file}: 2 turns" in output
    assert "1 file can move, 0 cannot" in output
    assert file.read_text() == LOOP


@pytest.mark.parametrize("name", ["test_loop[a].yaml", "test_loop.json"])
def test_a_moved_file_plays_under_its_old_name_and_moves_once(name):
    file = write(FOLDER / name, json.dumps(yaml.safe_load(LOOP)) if name.endswith("json") else LOOP)
    assert "1 file moved" in migrate("tests", "--write")
    assert (json.loads if name.endswith("json") else yaml.safe_load)(file.read_text())["origin"] == "recorded"
    with replay.MessagesAPI(file, levels={"request-drift": "harmful"}) as api:
        api.client.messages.create(**FIRST)
        assert api.client.messages.create(**SECOND).content[0].text == "Done"
    assert "0 files moved, 0 cannot, 1 in our format already" in migrate("tests", "--write")


@pytest.mark.parametrize("flags", [(), ("--write",)])
def test_a_stream_comes_in_the_pieces_that_were_recorded(flags):
    response = message("Hello there", tool_use(input={"a": 1}), stop_reason="tool_use")
    file = write(FOLDER / "pieces.yaml", vcrpy(entry(FIRST, sse(response, delta_sizes={"0": "2 3 6", "1": "0 5 3"}))))
    migrate(file, *flags)
    with replay.MessagesAPI(file) as api, api.client.messages.create(**FIRST, stream=True) as events:
        deltas = [event.delta for event in events if event.type == "content_block_delta"]
    assert [delta.text for delta in deltas[:3]] == ["He", "llo", " there"]
    assert [delta.partial_json for delta in deltas[3:]] == ["", '{"a":', " 1}"]


def test_a_calls_input_keeps_its_spacing_until_it_is_edited():
    spaced = '{"city": {"name":"Oslo \\"N\\"","hills":[7,true]}}'
    response = message(tool_use(input=json.loads(spaced)), stop_reason="tool_use")
    file = write(FOLDER / "spaced.yaml", vcrpy(entry(FIRST, sse(response, partial_json={"0": spaced}))))
    migrate(file, "--write")

    def streamed():
        with replay.MessagesAPI(file) as api, api.client.messages.create(**FIRST, stream=True) as events:
            return "".join(event.delta.partial_json for event in events if event.type == "content_block_delta")

    assert streamed() == spaced
    assert file.read_text().count("Oslo") == 1
    file.write_text(file.read_text().replace("[7, true]", "[7]"))
    assert json.loads(streamed())["city"]["hills"] == [7]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("both.yaml", vcrpy(entry(), OPENAI), "it also holds 1 request to api.openai.com; keep `@pytest.mark.vcr`"),
        ("cut.yaml", vcrpy(entry(), entry(body("Again"), "<html>")), "a cassette cannot hold 1 request of it"),
        ("browser.har", har(body(), message()), "it is not a plain file of vcrpy"),
    ],
    ids=["other-traffic", "lost-answer", "har"],
)
def test_a_file_that_would_lose_traffic_stays(name, content, reason):
    file = write(FOLDER / name, content)
    output = migrate("tests", "--write")
    assert f"stays     {file}: {reason}" in output
    assert "0 files moved, 1 cannot" in output
    assert file.read_text() == content


def test_other_files_are_counted_and_a_damaged_one_stops_no_other():
    write(FOLDER / "a_damaged.yaml", "interactions:\n- request: [\n")
    write(FOLDER / "loop.yaml", LOOP)
    write(FOLDER / "openai.yaml", vcrpy(OPENAI))
    write(FOLDER / "ours.yaml", cassette({"response": "Hi"}))
    write(FOLDER / "unrelated.yaml", "name: build\n")
    output = migrate("tests", "--write", status=2)
    assert "error: tests/cassettes/test_agent/a_damaged.yaml" in output.replace("\\", "/")
    assert "1 file moved, 0 cannot, 1 in our format already, 1 with an error, 1 with no Messages traffic" in output


def test_a_key_that_only_its_header_marks_stays_behind_too():
    file = write(FOLDER / "key.yaml", vcrpy(entry(body("It is gateway-4711"), headers={"x-api-key": "gateway-4711"})))
    migrate(file, "--write")
    assert "gateway-4711" not in file.read_text()


def test_secrets_stay_behind():
    file = write(FOLDER / "key.yaml", vcrpy(entry(body(f"My key is {api_key()}"), headers={"x-api-key": api_key()})))
    output = migrate(file, "--write")
    assert "secrets scrubbed" in output
    assert api_key() not in file.read_text() + output


@pytest.mark.parametrize(
    ("name", "source", "match"),
    [
        (
            "conftest.py",
            'def vcr_config():\n    return {"match_on": [\n        "uri",\n        "body",\n    ]}',
            "exact",
        ),
        ("tests/test_agent.py", '@pytest.mark.vcr(match_on=("method", "json_body"))\ndef test(): ...', "exact"),
        ("tests/conftest.py", 'config = {"match_on": ["uri"], "filter": ["body"]}  # match_on body', None),
        ("tests/conftest.py", "match_on = = body", None),
        ("tests/conftest.py", 'class Config:\n    match_on: list[str]\nconfig = {"match_on": ["body"]}', "exact"),
    ],
)
def test_the_settings_follow_what_vcrpy_compares(name, source, match):
    write(FOLDER / "loop.yaml", LOOP)
    write(Path(name), source)
    assert advised_settings(migrate(FOLDER)).match == match


def test_the_settings_keep_a_test_green_that_breaks_a_rule():
    file = write(FOLDER / "orphan.yaml", vcrpy(entry(ORPHAN, {"type": "error"}, status=400)))
    output = migrate("tests")
    assert "breaks tool-result-missing, tool-result-orphan" in output
    assert cli("check", file).exit_code == 1
    assert advised_settings(output).levels["turns-unplayed"] == "advice"
    assert cli("check", file).exit_code == 0


def module(name, source, *files, content=LOOP):
    write(Path(f"tests/{name}.py"), source)
    return [write(Path(f"tests/cassettes/{name}/{file}.yaml"), content) for file in files]


def config(*matchers):
    return f"def vcr_config():\n    return {{'match_on': {list(matchers)}}}\n"


@pytest.mark.parametrize(
    ("shared", "strict", "lax"),
    [
        ("", config("body") + "def test_a(): ...", "def test_b(): ..."),
        (config("body"), "def test_a(): ...", config("uri") + "def test_b(): ..."),
        (config("body"), "def test_a(): ...", "def vcr_config(): return {}\ndef test_b(): ..."),
        (config("body"), "def test_a(): ...", "@pytest.mark.vcr(match_on=['uri'])\ndef test_b(): ..."),
    ],
    ids=["one-module", "module-overrides", "fixture-overrides", "marker-overrides"],
)
def test_only_the_tests_that_compare_bodies_are_advised_exact(shared, strict, lax):
    write(Path("tests/conftest.py"), shared)
    module("test_strict", strict, "test_a")
    module("test_lax", lax, "test_b[1]")
    output = migrate("tests").replace("\\", "/")
    assert advised_settings(output).match is None
    assert '(match="exact")` in place of `@pytest.mark.vcr` on\n     tests/test_strict.py: test_a\n' in output
    assert "messages_cassette` in place of `@pytest.mark.vcr` on\n     tests/test_lax.py: test_b\n" in output


def test_a_test_that_keeps_vcrpy_keeps_all_its_files():
    source = "def test_reads(vcr): ...\ndef test_each(provider): ...\nclass TestOne:\n    def test_moves(self): ..."
    *staying, moving = module("test_agent", source, "test_reads", "test_each[claude]", "TestOne.test_moves")
    write(FOLDER / "test_each[openai].yaml", vcrpy(OPENAI))
    output = migrate("tests", "--write").replace("\\", "/")
    assert "beside `@pytest.mark.vcr` on\n     tests/test_agent.py: test_each, test_reads\n" in output
    assert "in place of `@pytest.mark.vcr` on\n     tests/test_agent.py: TestOne.test_moves\n" in output
    assert [file.read_text() == LOOP for file in (*staying, moving)] == [True, True, False]


def test_a_rule_is_named_although_the_api_answered():
    source = {"type": "base64", "media_type": "image/jpeg", "data": PNG}
    request = body(user({"type": "image", "source": source}, "What is this?"), model="claude-3-opus-20240229")
    file = write(FOLDER / "eye.yaml", vcrpy(entry(request)))
    assert cli("check", file).exit_code == 0
    assert set(advised_settings(migrate("tests")).levels) == {"turns-unplayed", "image-type-mismatch"}


def test_a_file_points_at_the_schema_only_where_that_is():
    first, second = module("test_agent", "", "a", "b")
    migrate(first, "--write")
    write(Path("tests/schemas/cassette.schema.json"), "{}")
    migrate(second, "--write")
    assert "$schema" not in first.read_text()
    assert second.read_text().startswith("# yaml-language-server: $schema=../../schemas/cassette.schema.json\n")


def test_a_module_is_named_whole_where_a_fixture_names_the_files():
    write(Path("tests/conftest.py"), "def vcr_cassette_name(request): ...")
    [file] = module("test_agent", "def test_sync(): ...", "claude/sync")
    write(FOLDER / "openai/sync.yaml", vcrpy(OPENAI))
    assert "test_agent.py: all that have it" in migrate("tests", "--write")
    assert file.read_text() == LOOP


@pytest.mark.parametrize(("test", "listed"), [("test_retry", "test_retry"), ("test_retry_sync", "all that have it")])
def test_a_test_is_found_by_any_folder_above_its_file(test, listed):
    write(Path("tests/conftest.py"), "def vcr_cassette_name(request): ...")
    write(Path("tests/test_a.py"), "def test_retrying(): ...")
    write(Path("tests/test_agent.py"), f"def {test}(): ...")
    write(Path("tests/cassettes/test_retry/json/claude.yaml"), LOOP)
    output = migrate("tests")
    assert f"test_agent.py: {listed}\n" in output
    assert "No test is named" not in output


@pytest.mark.parametrize(
    ("sent", "summary"),
    [({"inputText": "Hi"}, "0 files can move"), ({"prompt": "Hi", "max_tokens_to_sample": 9}, "1 file can move")],
)
def test_only_its_body_tells_whether_a_bedrock_profile_is_claude(sent, summary):
    profile = "arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Aapplication-inference-profile%2Fabc"
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{profile}/invoke"
    write(FOLDER / "profile.yaml", vcrpy(entry(sent, {"result": 1}, url=url)))
    assert summary in migrate("tests")
