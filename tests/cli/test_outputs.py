"""What a command's output may replace, and what converting keeps."""

import json
from pathlib import Path

import pytest
from nested import run_here
from recordings import api_key, cassette, entry, message, vcrpy, write
from support import body, cli

import replay
from replay.cassette.files import load_cassette

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ONE = entry(body("One"), message("First"))
TWO = entry(body("Two"), message("Second", id="msg_2"))
ELSEWHERE = entry({"input": "Hi"}, {"output": "only copy"}, url="https://other.example/v1/responses")
COMMANDS = [
    "convert one.yaml {}",
    "convert one.yaml {} --to vcrpy",
    "report one.yaml -o {}",
    "run one.yaml --findings {} --ignore turns-unplayed",
    "run one.yaml --report {} --ignore turns-unplayed",
    "check one.yaml --baseline {} --update-baseline",
]


def run(command, output, *flags):
    write(Path("one.yaml"), vcrpy(ONE))
    return cli(*command.format(output).split(), *flags, *(["--", "true"] if command.startswith("run") else []))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("name", "content"),
    [("two.yaml", vcrpy(TWO)), ("app.py", "print(1)\n"), ("index.html", "<!doctype html><title>Mine</title>")],
    ids=["recording", "source", "page"],
)
def test_only_force_replaces_another_file(command, name, content):
    file = write(Path(name), content)
    result = run(command, name)
    assert (result.exit_code, file.read_text(), "--force" in result.stderr) == (2, content, True)
    assert run(command, name, "--force").exit_code == 0
    assert file.read_text() != content


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_can_be_run_again(command):
    assert [run(command, "out.yaml").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("to", ["cassette", "vcrpy"])
def test_a_conversion_replaces_a_part_of_itself(to):
    write(Path("both.yaml"), vcrpy(ONE, TWO))
    write(Path("part.yaml"), vcrpy(entry(body("One"), message("First"), headers={"x-api-key": api_key()})))
    assert cli("convert", "both.yaml", "part.yaml", "--to", to).exit_code == 0
    assert len(load_cassette("part.yaml").turns) == 2


@pytest.mark.parametrize(
    ("content", "to"),
    [
        (vcrpy(ONE, ELSEWHERE), "cassette"),
        (vcrpy(ONE, entry(response="<html>")), "cassette"),
        (vcrpy(ONE) + "ticket: SITE-4\n", "cassette"),
        (cassette({"faults": ["overloaded"], "response": "Hi"}), "vcrpy"),
    ],
    ids=["other-service", "unreadable-answer", "own-key", "fault"],
)
def test_converting_in_place_loses_nothing(content, to):
    file = write(Path("a.yaml"), content)
    assert (cli("convert", file, file, "--to", to).exit_code, file.read_text()) == (2, content)
    assert "left out" in cli("convert", file, file, "--to", to, "--force").stderr


def test_pytests_page_replaces_only_a_page(pytester):
    pytester.makepyfile(test_one="def test_one(): pass")
    file = write(pytester.path / "a.yaml", vcrpy(ONE))
    assert (run_here(pytester, "--messages-report", file).ret, file.read_text()) == (4, vcrpy(ONE))
    assert [run_here(pytester, "--messages-report=page.html").ret for _ in range(2)] == [0, 0]


def test_a_script_is_not_saved_over_a_recording():
    file = write(Path("a.yaml"), vcrpy(ONE))
    with pytest.raises(replay.ReplayError, match="it holds traffic that the output would not"):
        replay.MessagesAPI().reply("Hi").save(file)
    replay.MessagesAPI(file).fault(replay.overloaded(), turn=1).save(file)
    assert load_cassette(file).turns[0].faults


def commented():
    first, second = (vcrpy(each).partition("\n")[2].removesuffix("version: 1\n") for each in (ONE, TWO))
    return f"# From staging.\ninteractions:\n{first}# Flaky once.\n{second}version: 1  # key: {api_key()}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("command", ["convert a.yaml a.yaml", "migrate . --write"])
def test_comments_stay_with_their_turn(command, newline):
    Path("a.yaml").write_bytes(commented().replace("\n", newline).encode())
    result = cli(*command.split())
    text = Path("a.yaml").read_text()
    words = ["# From staging.", "origin: recorded", "First", "# Flaky once.", "# key: <scrubbed>", "Two"]
    assert sorted(words, key=text.index) == words
    assert "scrubbed a secret from a comment" in result.output


@pytest.mark.parametrize("command", ["convert a.yaml b.yaml", "migrate a.yaml", "migrate a.yaml --write"])
def test_it_says_what_it_scrubbed(command):
    write(Path("a.yaml"), vcrpy(entry(body(f"Use {api_key()}"), headers={"authorization": f"Bearer {api_key()}x"})))
    output = cli(*command.split()).output
    assert "from turn 1, request.messages.0.content" in output
    assert "from the `authorization` header" in output
    assert api_key() not in output


def test_migrate_follows_no_link_out_of_its_path():
    target = write(Path("elsewhere/a.yaml"), vcrpy(ONE))
    write(Path("tests/b.yaml"), vcrpy(TWO))
    Path("tests/a.yaml").symlink_to(target.absolute())
    Path("tests/c.yaml").symlink_to("b.yaml")
    for path in "tests", "tests/a.yaml":
        assert "which is outside the given path" in cli("migrate", path, "--write").output
    assert target.read_text() == vcrpy(ONE)
    assert Path("tests/c.yaml").is_symlink()
    assert "origin: recorded" in Path("tests/c.yaml").read_text()


def test_migrate_names_a_key_that_it_cannot_keep():
    file = write(Path("a.json"), content := json.dumps({"interactions": [ONE | {"note": "keep"}], "version": 1}))
    assert "a cassette cannot hold the key `note`" in cli("migrate", file, "--write").output
    assert file.read_text() == content
    assert "left out the key `note`" in cli("migrate", file, "--write", "--force").output
