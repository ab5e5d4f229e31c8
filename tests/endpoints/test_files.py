"""The Files API, through the SDK."""

import base64
import json
from contextlib import suppress

import anthropic
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import cassette, line_with, message, write
from support import HEADERS, assistant, body, cli, post, tool_result, tool_use, user
from upstreams import recording

import replay
from replay import server_call
from replay.protocol.http import HttpRequest

CODE = [{"type": "code_execution_20260120", "name": "code_execution"}]
BINARY = bytes(range(256))


def upload(api, name="notes.txt", mime_type="text/plain", content=b"Hello", **options):
    return api.client.files.upload(file=(name, content, mime_type), **options)


def block(kind, id):
    fields = {"file_id": id} if kind == "container_upload" else {"source": {"type": "file", "file_id": id}}
    return {"type": kind, **fields}


def use(api, kind, id):
    return api.client.messages.create(**body(user(block(kind, id), "Look"), tools=CODE))


def test_an_upload_can_be_described_and_deleted_but_not_downloaded(messages_api):
    files, file = messages_api.client.files, upload(messages_api, "data/größe.txt", "text/plain; charset=utf-8")
    assert (file.filename, file.mime_type, file.size_bytes, file.downloadable) == ("größe.txt", "text/plain", 5, False)
    assert files.retrieve_metadata(file.id) == file
    assert messages_api.client.beta.files.retrieve_metadata(file.id).id == file.id
    with pytest.raises(anthropic.BadRequestError, match=f"File '{file.id}' is not downloadable"):
        files.download(file.id)
    assert files.delete(file.id).to_dict() == {"id": file.id, "type": "file_deleted"}
    for method in files.retrieve_metadata, files.download, files.delete:
        with pytest.raises(anthropic.NotFoundError):
            method(file.id)


@settings(max_examples=30)
@given(st.lists(st.sampled_from([b"\r", b"\n", b"--", b"\x00", b"\xff", b"From ", b"\x0c", b"a"])).map(b"".join))
def test_any_bytes_are_counted_exactly(content):
    with replay.MessagesAPI() as api:
        assert upload(api, content=content).size_bytes == len(content)


def test_a_file_without_a_name_or_a_type_gets_them(messages_api):
    def sent(headers):
        form = f'--b\r\nContent-Disposition: form-data; name="file"{headers}\r\n\r\nTo: a\r\n\r\nHi\r\n--b--\r\n'
        file = post(messages_api.url, form.encode(), "/v1/files", content_type="multipart/form-data; boundary=b").json()
        return file["filename"], file["mime_type"], file["size_bytes"]

    assert sent('; filename="a.pdf"') == ("a.pdf", "application/pdf", 11)
    assert sent("\r\nContent-Type: image/png") == ("unnamed.png", "image/png", 11)
    assert sent('; filename="a.eml"\r\nContent-Type: message/rfc822') == ("a.eml", "message/rfc822", 11)


@pytest.mark.parametrize("options", [{"name": "a|b"}, {"name": "a" * 256}, {"expires_in_seconds": 3599}])
def test_an_upload_that_the_api_would_refuse_fails_the_test(options):
    with replay.MessagesAPI(expect=["file-upload-invalid"]) as api, pytest.raises(anthropic.BadRequestError):
        upload(api, **options)


def test_a_body_that_is_no_form_or_is_too_large_is_refused():
    with replay.MessagesAPI(expect=["file-upload-invalid"]) as api:
        assert post(api.url, {"file": "a"}, "/v1/files").json()["error"]["message"] == "file: Field required"
        for path in "/v1/files", "/v1/messages/batches":
            reply = api._fake.handle(HttpRequest("POST", path, HEADERS, b"", oversize=10**9))
            assert (reply.status, b"no body of more than" in reply.body) == (413, True)


def test_the_list_pages_in_both_ways_while_files_are_deleted(messages_api):
    files = messages_api.client.files
    ids = [upload(messages_api).id for _ in range(5)][::-1]
    assert [file.id for file in files.list(ids=[ids[3], "file_other", ids[1]])] == [ids[1], ids[3]]
    assert messages_api.client.get(f"/v1/files?after_id={ids[0]}&limit=2", cast_to=object)["last_id"] == ids[2]
    with pytest.raises(anthropic.BadRequestError, match="limit"):
        files.list(limit=0)
    seen = []
    for file in files.list(limit=2):
        seen.append(file.id)
        if len(seen) % 2 == 0:
            files.delete(file.id)
    assert seen == ids
    assert [file.id for file in files.list()] == ids[::2]


@pytest.mark.parametrize(
    ("kind", "mime_type", "level"),
    [
        ("document", "application/pdf", None),
        ("document", "text/plain", None),
        ("document", "Text/Plain ; charset=utf-8", None),
        ("image", "image/webp", None),
        ("container_upload", "text/csv", None),
        ("container_upload", "image/png", None),
        ("document", "image/png", "rejected"),
        ("document", "text/csv", "rejected"),
        ("image", "application/pdf", "rejected"),
        ("document", "application/octet-stream", "advice"),
    ],
)
def test_a_file_must_fit_its_block(kind, mime_type, level):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.reply("Seen")
        response = post(api.url, body(user(block(kind, upload(api, "a", mime_type).id), "Look"), tools=CODE))
    assert response.status_code == (400 if level == "rejected" else 200)
    assert [(each.rule, each.level) for each in api.findings] == ([("file-type-mismatch", level)] if level else [])


@pytest.mark.parametrize("kind", ["document", "container_upload"])
def test_a_file_that_is_deleted_in_the_middle_of_a_chat_is_missed(kind):
    with replay.MessagesAPI(expect=["file-not-found"]) as api:
        id = upload(api.reply("Seen").reply("Again")).id
        first = user(block(kind, id), "Look")
        use(api, kind, id)
        api.client.files.delete(id)
        with pytest.raises(anthropic.NotFoundError, match=f"File `{id}` not found"):
            api.client.messages.create(**body(first, assistant("Seen"), "Again", tools=CODE))
        assert use(api, kind, "file_from_elsewhere").content[0].text == "Again"
    assert api.findings[0].path.startswith("messages.0.content.0.")


@pytest.mark.parametrize("kind", ["document", "container_upload"])
@pytest.mark.parametrize(("summary", "status"), [("They shared a file.", 200), (None, 404)])
def test_a_file_may_be_deleted_once_a_summary_has_replaced_its_block(kind, summary, status):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        id = upload(api.reply("Seen")).id
        api.client.files.delete(id)
        compacted = assistant({"type": "compaction", "content": summary}, "Noted")
        request = body(user(block(kind, id), "Look"), compacted, "Go on", tools=CODE)
        assert post(api.url, request, anthropic_beta="compact-2026-01-12").status_code == status
    assert [each.rule for each in api.findings if each.failing] == ([] if summary else ["file-not-found"])


def test_a_file_expires_by_the_clock_even_inside_a_tool_result():
    with replay.MessagesAPI(expect=["file-not-found"]) as api:
        file = upload(api.reply("Seen"), expires_in_seconds=3600)
        request = body("Hi", assistant(tool_use()), user(tool_result(content=[block("document", file.id)])))
        api.client.messages.create(**request)
        api.clock.advance(hours=1)
        with pytest.raises(anthropic.NotFoundError):
            api.client.messages.create(**request)
        assert api.client.files.retrieve_metadata(file.id).expires_at > file.created_at


def made_files(api):
    response = api.client.messages.create(**body("Plot it", tools=CODE))
    assert "files" not in response.to_dict()
    results = [block.content for block in response.content if block.type.endswith("code_execution_tool_result")]
    ids = [output.file_id for result in results for output in result.content]
    files = api.client.files
    assert all(files.retrieve_metadata(id).downloadable for id in ids)
    return {files.retrieve_metadata(id).filename: files.download(id).read() for id in ids}


@pytest.mark.parametrize("blocks", [(), (replay.thinking(),), (server_call("code_execution", code="plot()"),)])
def test_scripted_files_can_be_downloaded_and_survive_saving(blocks, tmp_path):
    files = {"größe.csv": "a,ä\r\n", "plot.png": BINARY}
    expected = files | {"größe.csv": "a,ä\r\n".encode()}
    with replay.MessagesAPI() as api:
        api.reply(*blocks, "Here", files=files).save(tmp_path / "saved.yaml")
        assert made_files(api) == expected
    with replay.MessagesAPI(tmp_path / "saved.yaml") as api:
        assert made_files(api) == expected
    assert cli("check", tmp_path / "saved.yaml").exit_code == 0


def test_a_cassette_gives_files_and_vcrpy_gets_only_their_ids(tmp_path):
    files = {"a.txt": "A", "b.bin": {"base64": base64.encodebytes(BINARY).decode()}}
    file = write(tmp_path / "c.yaml", cassette({"response": {"content": "Here", "files": files}}))
    with replay.MessagesAPI(file) as api:
        assert made_files(api) == {"a.txt": b"A", "b.bin": BINARY}
    cli("convert", file, tmp_path / "v.yaml", "--to", "vcrpy")
    [exported] = yaml.safe_load((tmp_path / "v.yaml").read_text())["interactions"]
    assert "files" not in json.loads(exported["response"]["body"]["string"])


@pytest.mark.parametrize("content", ["abc", "a b!", "QQ==QQ=="])
def test_content_that_is_not_base64_is_an_error_with_its_line(content, tmp_path):
    file = write(tmp_path / "c.yaml", cassette({"response": {"content": "Here", "files": {"a": {"base64": content}}}}))
    with pytest.raises(replay.ReplayError, match=rf"c\.yaml:{line_with(file, 'base64')}: .*is not base64"):
        replay.MessagesAPI(file)


def test_a_result_that_only_names_a_file_gets_a_placeholder(messages_api):
    output = {"type": "bash_code_execution_output", "file_id": "file_mine"}
    result = {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": [output]}
    outcome = {"type": "bash_code_execution_tool_result", "content": result}
    messages_api.reply(server_call("bash_code_execution", command="make"), outcome, "Here").reply("Seen")
    assert made_files(messages_api) == {"output.txt": b"A scripted file\n"}
    assert use(messages_api, "image", "file_mine").content[0].text == "Seen"


def test_code_that_really_runs_leaves_its_files_in_the_output_folder(messages_api):
    source = "import os; open(os.environ['OUTPUT_DIR'] + '/{}', 'wb').write(bytes(range(256))); open('other', 'w')"
    messages_api.run_code(source.format("one.bin")).run_code(source.format("two.bin")).reply("Here")
    assert made_files(messages_api) == {"one.bin": BINARY, "two.bin": BINARY}


def uploaded_and_deleted(tmp_path, *, turns_kept=4, origin="scripted"):
    metadata = {"type": "file", "id": "file_1", "mime_type": "text/plain", "expires_at": "2020-01-01T00:00:00Z"}
    request = body(user(block("document", "file_1"), "Look"), tools=CODE)
    turns = [
        {"http": "POST /v1/files", "response": {"json": metadata}},
        {"request": request, "response": message("Seen")},
        {"http": "DELETE /v1/files/file_1", "response": {"json": {"type": "file_deleted", "id": "file_1"}}},
        {"request": json.loads(json.dumps(request).replace("Look", "Again")), "response": message("Gone", id="msg_2")},
    ]
    return write(tmp_path / "c.yaml", cassette(*turns[:turns_kept], origin=origin))


def test_deleting_earlier_than_the_recording_did_fails(tmp_path):
    file = uploaded_and_deleted(tmp_path, turns_kept=3, origin="recorded")
    with pytest.raises(replay.FindingsError, match="file-not-found"), replay.MessagesAPI(file) as api:
        api.client.files.delete(upload(api).id)
        with pytest.raises(anthropic.NotFoundError):
            use(api, "document", "file_1")


def test_recorded_uploads_may_come_in_another_order(tmp_path):
    files = [("notes.txt", "text/plain", b"Hello"), ("photo.png", "image/png", BINARY)]
    with replay.MessagesAPI() as upstream, recording(tmp_path / "c.yaml", upstream.url) as attempt:
        ids = [upload(attempt, *file).id for file in files]
    with replay.MessagesAPI(tmp_path / "c.yaml") as api:
        assert [upload(api, *file).id for file in reversed(files)] == ids[::-1]


def test_a_deleted_file_that_the_api_really_accepted_passes(tmp_path):
    file = uploaded_and_deleted(tmp_path, origin="recorded")
    with replay.MessagesAPI(file) as api:
        use(api, "document", upload(api).id)
        api.client.files.delete("file_1")
        again = body(user(block("document", "file_1"), "Again"), tools=CODE)
        assert api.client.messages.create(**again).content[0].text == "Gone"
    assert cli("check", file).exit_code == 0


def test_a_recorded_file_is_known_to_the_rules_and_the_other_routes(tmp_path):
    with replay.MessagesAPI(uploaded_and_deleted(tmp_path), expect=["file-not-found"]) as api:
        assert upload(api).id == "file_1"
        assert [file.id for file in api.client.files.list()] == ["file_1"]
        use(api, "document", "file_1")
        api.client.files.delete("file_1")
        with pytest.raises(anthropic.NotFoundError):
            use(api, "document", "file_1")


def test_check_follows_the_files_of_a_recording(tmp_path):
    file = uploaded_and_deleted(tmp_path)
    findings = json.loads(cli("check", file, "--format", "json").stdout)["findings"]
    [finding] = [each for each in findings if each["level"] != "advice"]
    assert (finding["rule"], finding["request"]) == ("file-not-found", 2)
    assert line_with(file, "DELETE") < finding["line"] < line_with(file, "Again")
