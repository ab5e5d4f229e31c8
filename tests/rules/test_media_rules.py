import base64
import struct
from io import BytesIO

import anthropic
import pypdf
import pytest
from recordings import entry, vcrpy, write
from support import cli, post

import replay
from replay.protocol.media import HIGH_RESOLUTION, STANDARD_RESOLUTION
from replay.rules.examples import PNG, SEARCH, answered, assistant, body, text, tool, tool_result, tool_use, user

SMALL_WINDOW = {"model": "claude-haiku-4-5"}


def block(data, media_type="image/png", **fields):
    source = {"type": "base64", "media_type": media_type}
    source["data"] = data if isinstance(data, str) else base64.b64encode(data).decode()
    return {"type": "document" if "pdf" in media_type else "image", "source": source, **fields}


def header(media_type, width, height):
    """The start of a file, as far as its size."""
    canvas = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
    return {
        "image/png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIB", width, height, 8),
        "image/gif": b"GIF89a" + struct.pack("<HH", width, height),
        "image/jpeg": b"\xff\xd8\xff\xfe\0\4hi\xff\xc0\0\x11\x08" + struct.pack(">HHB", height, width, 3),
        "image/webp": b"RIFF\x40\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0" + canvas,
    }[media_type] + bytes(64)


def image(width=1, height=1, media_type="image/png", **fields):
    return block(header(media_type, width, height), media_type, **fields)


def pdf(pages=1, password=None):
    writer, file = pypdf.PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(file)
    return block(file.getvalue(), "application/pdf")


def document(**fields):
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Tides"}, **fields}


def search_result(**fields):
    return {"type": "search_result", "source": "a", "title": "b", "content": [text("c")], **fields}


def found(request):
    return [(finding.rule, finding.level) for finding in replay.check(request)]


@pytest.mark.parametrize("media_type", ["image/png", "image/gif", "image/jpeg", "image/webp"])
def test_type_and_size_are_read_from_each_format(media_type):
    assert found(body(user(image(8000, 8000, media_type)))) == []
    [finding] = replay.check(body(user(image(2, 8001, media_type))))
    assert (finding.rule, finding.notes) == ("image-dimensions", ("it is 2x8001 pixels",))
    other = "image/gif" if media_type == "image/png" else "image/png"
    [finding] = replay.check(body(user(block(header(media_type, 1, 1), other))))
    assert finding.message.endswith(f"the {other} media type, but the image appears to be a {media_type} image")


@pytest.mark.parametrize(
    ("attachment", "words", "note"),
    [
        (block(""), "image cannot be empty", ""),
        (block("", "application/pdf"), "pdf.source.base64: PDF cannot be empty", ""),
        (block(f"data:image/png;base64,{PNG}"), "invalid base64 data", "`data:` URL"),
        (block(str(PNG.encode())), "invalid base64 data", "`.decode()`"),
        (block(f"{PNG[:76]}\n{PNG[76:]}"), "invalid base64 data", "line breaks"),
        (block("bild-é"), "invalid base64 data", "6 characters"),
        (block(PNG.encode()), "Could not process image", "iVBOR"),
        (block(b"<html>", "application/pdf"), "The PDF specified was not valid.", "<html>"),
        (pdf(password="secret"), "password protected", ""),
        ({"type": "document", "source": {"type": "url", "url": "/tmp/a.pdf"}}, "Only HTTPS URLs", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_the_api_refuses(attachment, words, note):
    [finding] = replay.check(body(user(attachment)))
    assert finding.level == "rejected" and words in finding.message and note in "".join(finding.notes)


@pytest.mark.parametrize(
    "placeholder",
    [block(b"fake image"), block("<image>"), block(b"\x89PNG\r\n\x1a\n"), block(b"%PDF-1.4 fake", "application/pdf")],
)
def test_a_placeholder_gets_advice_and_prints_nothing(placeholder, capsys):
    assert [level for _, level in found(body(user(placeholder)))] == ["advice"]
    assert capsys.readouterr().err == ""


def test_a_recording_whose_image_was_scrubbed_stays_green(tmp_path):
    request = body(user(block(f"{PNG[:30]}...")))
    assert found(request) == [("base64-invalid", "rejected")]
    assert cli("check", write(tmp_path / "scrubbed.yaml", vcrpy(entry(request)))).exit_code == 0


def test_the_place_of_a_nested_image_in_merged_messages():
    nested = {"type": "document", "source": {"type": "content", "content": [text("a"), block("")]}}
    calls = assistant(tool_use("a"), tool_use("b"))
    [finding] = replay.check(body("Hi", "Ho", calls, user(tool_result("a")), user(tool_result("b", [nested]))))
    assert finding.path == "messages.4.content.0.content.0.source.content.1.source.data"
    assert finding.message.startswith("messages.2.content.1.tool_result.content.0.document.source.content.1.image.")


def test_an_image_may_fill_ten_megabytes_exactly():
    start = header("image/png", 1, 1)
    assert found(body(user(block(start.ljust(10 * 1024 * 1024 * 3 // 4, b"\0"))))) == []


def test_bedrock_takes_five_megabytes_and_the_clouds_take_no_url():
    large = block(header("image/png", 1, 1).ljust(4 * 1024 * 1024, b"\0"))
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    for attachment, rule in ((large, "image-too-large"), (linked, "source-url-unsupported")):
        assert found(body(user(attachment))) == []
        assert found(body(user(attachment), anthropic_version="bedrock-2023-05-31")) == [(rule, "rejected")]
    assert found(body(user(large), anthropic_version="vertex-2023-10-16")) == []
    assert found(body(user(linked), anthropic_version="vertex-2023-10-16")) == [("source-url-unsupported", "rejected")]


def test_the_twenty_first_image_makes_an_earlier_one_too_wide():
    history = [user(image(3000), image(3001), *[image()] * 18)]
    with replay.MessagesAPI(expect="image-dimensions", ignore="turns-unplayed").reply("a").reply("b") as api:
        api.client.messages.create(**body(*history))
        with pytest.raises(anthropic.BadRequestError, match="many-image requests: 3000 pixels"):
            api.client.messages.create(**body(*history, assistant("a"), user(image())))
    assert api.findings[0].path.startswith("messages.0.content.1")


@pytest.mark.parametrize(
    ("resolution", "size", "scaled"),
    [
        (STANDARD_RESOLUTION, (1920, 1080), (1456, 819)),
        (STANDARD_RESOLUTION, (1075, 1520), (924, 1307)),
        (STANDARD_RESOLUTION, (1092, 1092), (1092, 1092)),
        (HIGH_RESOLUTION, (3840, 2160), (2576, 1449)),
    ],
)
def test_scaling_gives_the_documented_sizes(resolution, size, scaled):
    assert resolution.scaled(*size) == scaled


def test_only_a_marked_image_or_a_toolsets_screenshot_must_fit_the_model():
    marked = image(1920, 1080, transformations={"oversized_image": "error"})
    assert "downsized to 1456x819" in replay.check(body(user(marked), **SMALL_WINDOW))[0].message
    assert found(body(user(marked))) == found(body(user(image(1920, 1080)), **SMALL_WINDOW)) == []
    member = {"toolset_name": "computer"}
    screenshot = answered(
        tool_result(content=[image(3840, 2160)], **member),
        calls=[tool_use(name="screenshot", **member)],
        tools=[{"type": "computer_toolset_20260801"}],
    )
    assert found(screenshot) == [("image-needs-resizing", "rejected")]


def test_pages_are_counted_over_the_request_and_limited_by_the_window():
    def pages(*counts, **fields):
        findings = replay.check(body(user(*map(pdf, counts)), **fields))
        return [finding.message for finding in findings if finding.rule.startswith("pdf-")]

    assert pages(50, 50, **SMALL_WINDOW) == pages(101) == []
    assert pages(50, 51, **SMALL_WINDOW) == ["A maximum of 100 PDF pages may be provided."]
    assert pages(601) == ["A maximum of 600 PDF pages may be provided."]


def test_a_pdf_that_opens_without_a_password_passes():
    assert found(body(user(pdf(password="")))) == []


def test_citations_are_all_or_none_within_each_kind_and_across_turns():
    on = {"citations": {"enabled": True}}
    assert found(body(user(document(**on), search_result()))) == []
    for make in (document, search_result):
        history = user(make(**on)), assistant(tool_use()), user(tool_result(content=[make()]))
        assert found(body(*history)) == [("citations-mixed", "rejected")]


@pytest.mark.parametrize("keeps_results", [True, False])
def test_a_loop_that_keeps_a_web_citation_must_keep_its_results(keeps_results):
    citation = {"type": "web_search_result_location", "url": "https://a.example", "title": "a", "cited_text": "a"}
    searched = [replay.server_call(), {"type": "web_search_tool_result", "content": []}]
    cited = text("At six.", citations=[citation | {"encrypted_index": "abc"}])
    levels = {"citation-source-missing": "advice", "cache-not-used": "ignore"}
    with replay.MessagesAPI(levels=levels).reply(*searched, cited).reply("ok") as api:
        content = api.client.messages.create(**body(tools=[SEARCH, tool()])).content
        echo = {"role": "assistant", "content": content if keeps_results else content[-1:]}
        api.client.messages.create(**body("Hello", echo, "Thanks", tools=[SEARCH, tool()]))
    assert [finding.rule for finding in api.findings] == ([] if keeps_results else ["citation-source-missing"])


def test_reading_an_untidy_pdf_logs_nothing(caplog):
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(b"%PDF-1.4\nuntidy").decode()}
    replay.check(body(user({"type": "document", "source": source})))
    assert caplog.records == []


@pytest.mark.parametrize(
    ("edits", "findings"), [([], [("too-many-images", "rejected")]), ([{"type": "clear_tool_uses_20250919"}], [])]
)
def test_only_an_edit_of_the_context_excuses_too_many_images(edits, findings):
    assert found(body(user(*[image()] * 101), context_management={"edits": edits}, **SMALL_WINDOW)) == findings


def test_a_source_that_the_platform_lacks_is_found_inside_a_result():
    uploaded = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    with replay.MessagesAPI().reply("ok") as api:
        request = answered(tool_result(content=[uploaded]), model="anthropic.claude-sonnet-5")
        post(api.url, request, **{"user-agent": "AnthropicBedrockMantle/Python"})
    [finding] = api.findings
    assert (finding.rule, finding.path) == ("cloud-feature-unsupported", "messages.2.content.0.content.0.source")
