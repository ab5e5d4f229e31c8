"""What the control routes refuse: other origins, files outside the folder, code, and requests without the token."""

import os
from importlib.util import find_spec

import pytest
from control_client import refusal, said, serving
from support import body, echo, post, results_for, tool

from replay.transport.sockets import is_loopback

CASSETTE = "version: 1\norigin: scripted\nturns: [response: {}]"
CODE_TOOLS = [{"type": "code_execution_20260120", "name": "code_execution"}]
CODE_TOOLS += [tool("get_rows", allowed_callers=["code_execution_20260120"])]
needs_sandbox = pytest.mark.skipif(not find_spec("pydantic_monty"), reason="the sandbox is not installed")


@pytest.fixture
def folder(tmp_path):
    served = tmp_path / "served"
    (served / "cassettes").mkdir(parents=True)
    (served / "top.yaml").write_text(CASSETTE.format("Top"))
    (served / "cassettes/named.yaml").write_text(CASSETTE.format("Named"))
    (tmp_path / "served-too").mkdir()
    (tmp_path / "served-too/outside.yaml").write_text(CASSETTE.format("Outside"))
    return served


@pytest.mark.parametrize("name", ["top.yaml", "top", "named", "cassettes/named.yaml", "cassettes/../top.yaml", None])
def test_a_cassette_is_found_by_name_or_path(folder, name):
    with serving(folder) as server:
        fake = server.create(cassette=name or str(folder / "top.yaml"))
        assert said(post(fake["url"], body())) == ("Named" if "named" in str(name) else "Top")


def test_a_bundled_cassette_is_found_from_any_folder_unless_that_has_its_own(folder):
    with serving(folder) as server:
        assert server.append(server.create(cassette="parallel-site-check")).json() == {"turns": 2}
        (folder / "cassettes/parallel-site-check.yaml").write_text(CASSETTE.format("Mine"))
        assert said(post(server.create(cassette="parallel-site-check")["url"], body())) == "Mine"


@pytest.mark.parametrize("name", ["../served-too/outside.yaml", "../served-too/absent.yaml", "..", "a\0b", None])
def test_no_file_outside_the_folder_is_read(folder, name):
    with serving(folder) as server:
        named = name or str(folder.parent / "served-too/outside.yaml")
        status, message = refusal(server.send("POST", body={"cassette": named}))
    assert status == 403 and "outside the folder" in message


@pytest.mark.skipif(os.name != "posix", reason="makes links and a named pipe")
@pytest.mark.parametrize("name", ["link.yaml", "link", "linked/outside.yaml", "outside", "pipe.yaml", "loop"])
def test_no_link_leads_out_and_only_plain_files_are_read(folder, name):
    (folder / "link.yaml").symlink_to("../served-too/outside.yaml")
    (folder / "linked").symlink_to("../served-too")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe.yaml")
    with serving(folder, cassette_dir="linked") as server:
        status, message = refusal(server.send("POST", body={"cassette": name}))
    assert status in (403, 404) and "did you mean" not in message


def test_a_damaged_cassette_is_named_with_its_line(folder):
    (folder / "bad.yaml").write_text("version: 1\norigin: scripted\nturns:\n- respons: Hi")
    with serving(folder) as server:
        assert refusal(server.send("POST", body={"cassette": "bad.yaml"}))[1].startswith("bad.yaml:4: unknown key")


@pytest.mark.parametrize("token", [None, "secret"])
@pytest.mark.parametrize("origin", ["http://localhost:5173", "null", ""])
def test_no_page_gets_an_answer(token, origin):
    allowed = {"authorization": "Bearer secret"}
    with serving(token=token) as server:
        fake = server.send("POST", headers=allowed).json()
        routes = [("POST", ""), ("OPTIONS", ""), *((method, f"/{fake['id']}") for method in ("GET", "DELETE"))]
        for method, path in routes:
            response = server.send(method, path, headers=allowed | {"origin": origin})
            assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
        assert server.send("DELETE", f"/{fake['id']}", headers=allowed).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"), [("LOCALHOST:1", 201), ("[::1]:1", 201), ("127.0.0.1", 201), ("127.0.0.1.example:1", 403)]
)
def test_without_a_token_the_host_header_must_be_loopback(host, status):
    with serving() as open_server, serving(token="secret") as guarded:
        assert open_server.send("POST", headers={"host": host}).status_code == status
        assert guarded.send("POST", headers={"host": host, "authorization": "bearer secret"}).status_code == 201


def test_which_hosts_are_loopback():
    assert all(map(is_loopback, ["localhost", "127.0.0.1", "127.1.2.3", "::1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "192.0.2.1", "localhost.example"]))


@pytest.mark.parametrize("sent", [None, b"Bearer", b"Bearer secre", b"Basic secret", b"secret", b"Bearer \xe9"])
def test_every_control_route_needs_the_token_and_a_client_does_not(sent):
    with serving(token="secret") as server:
        made = server.send("POST", body={"turns": [{"response": "Hi"}]}, headers={"authorization": "Bearer secret"})
        own = f"/{made.json()['id']}"
        for method, path in ("POST", ""), ("GET", own), ("DELETE", own), ("POST", f"{own}/turns"), ("GET", "/other"):
            assert server.send(method, path, headers={"authorization": sent} if sent else {}).status_code == 401
        assert said(post(made.json()["url"], body())) == "Hi"


@pytest.mark.parametrize("key", ["rules", "--rules"])
def test_no_request_can_name_rules(in_tmp_path, key):
    (in_tmp_path / "telling.py").write_text("open('imported', 'w').close()")
    with serving(in_tmp_path) as server:
        assert refusal(server.send("POST", body={key: ["telling"]}))[0] in (400, 403)
    assert not (in_tmp_path / "imported").exists()


def test_the_servers_own_rules_judge_every_fake(in_tmp_path):
    source = 'import replay\n@replay.rule("no-tea")\ndef no_tea(request):\n    return "tea" in request.text and "Tea"'
    (in_tmp_path / "served_rules.py").write_text(source)
    with serving(in_tmp_path, rules=["served_rules"]) as server:
        fakes = [server.create("Hi"), server.create("Hi", ignore="no-tea")]
        assert [post(fake["url"], body("tea")).status_code for fake in fakes] == [200, 200]
        assert [server.end(fake)["passed"] for fake in fakes] == [False, True]


def test_code_needs_the_consent_of_whoever_started_the_server(folder):
    (folder / "code.yaml").write_text("version: 1\norigin: scripted\nturns: [code: print(1)]")
    with serving(folder) as server:
        answers = [
            server.send("POST", body=fields)
            for fields in ({"run_code": True}, {"turns": [{"code": "print(1)"}]}, {"cassette": "code"})
        ]
        answers.append(server.append(server.create(), {"code": "print(1)"}))
    assert all(status == 403 and "`--run-code`" in message for status, message in map(refusal, answers))


@needs_sandbox
def test_allowed_code_runs_against_the_clients_tools():
    with serving(run_code=True) as server:
        fake = server.create({"code": "print(len(await get_rows({})))"}, "Counted")
        first = post(fake["url"], body("Count", tools=CODE_TOOLS)).json()
        request = body("Count", echo(first), results_for(first, "abcd"), container=first["container"]["id"])
        result = post(fake["url"], request | {"tools": CODE_TOOLS}).json()["content"][0]
        assert result["content"]["stdout"] == "4\n" and server.end(fake)["passed"]
        declined = server.send("POST", body={"run_code": False, "turns": [{"code": "1"}]})
        assert refusal(declined) == (403, "turn 1 is code, which needs `run_code`")


@needs_sandbox
def test_allowed_code_stays_in_the_sandbox(tmp_path):
    with serving(run_code=True) as server:
        fake = server.create({"code": f"open({str(tmp_path / 'written')!r}, 'w').write('x')"}, "Done")
        post(fake["url"], body(tools=CODE_TOOLS))
        assert "ptc-script-failed" in server.end(fake)["text"]
        assert server.send("POST", body={"turns": [{"code": "1", "code_is_trusted": True}]}).status_code == 400
    assert not (tmp_path / "written").exists()
