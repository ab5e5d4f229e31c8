"""The Files API: what the client uploads, and what scripted code makes."""

from __future__ import annotations

import mimetypes
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

from ..cassette.other import as_read, body_of
from ..cassette.scripted import made_file_id, scripted_id
from ..protocol.blocks import blocks_of, is_server_result
from ..protocol.exchange import DELETED, Exchange
from ..protocol.http import HttpRequest
from ..protocol.times import timestamp
from ..protocol.traffic import Answer
from ..protocol.usage import is_made_up
from ..protocol.values import Json, as_dict, as_text
from ..rules.batches import UNKNOWN_TYPE, file_upload_invalid, not_found
from ..rules.registry import Violation
from .endpoint import TOO_LARGE, EndpointHost, EndpointRequest, page_of

if TYPE_CHECKING:
    from email.message import Message

_SHORTEST_LIFE, _LONGEST_LIFE = 3600, 90 * 86400
_NAME = re.compile(r'[^<>:"|?*\x00-\x1f]{1,255}')
_PLACEHOLDER = "A scripted file\n"


@dataclass
class File:
    metadata: Json
    # Only of a file that can be downloaded.
    content: bytes | None = None


class Files(dict[str, File]):
    """The files by id, oldest first. A deleted one stays, since a client may go on from it in a list."""


def _metadata(id: str, name: str, mime_type: str, size: int, now: float) -> Json:
    described = {"filename": name, "mime_type": mime_type, "size_bytes": size, "created_at": timestamp(now)}
    return {"type": "file", "id": id, **described, "downloadable": False, "expires_at": None}


def _type_by_name(name: str) -> str:
    """A file's media type, from Python's own table, which is the same on every machine."""
    return mimetypes.MimeTypes().guess_type(name)[0] or UNKNOWN_TYPE


def _form_parts(request: HttpRequest) -> dict[object, Message]:
    from email import message_from_bytes, policy

    head = f"content-type: {request.headers.get('content-type', '')}\r\n\r\n".encode(errors="replace")
    parts = message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
    return {part.get_param("name", header="content-disposition"): part for part in parts}


def _bytes_in(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    # An e-mail is parsed as one.
    return content if isinstance(content, bytes) else part.as_bytes().partition(b"\r\n\r\n")[2]


def upload(request: EndpointRequest) -> Answer | None:
    files = request.fake.states[Files]
    if request.recorded:
        if id := as_text(request.recorded.result.get("id")):
            files[id] = File(request.recorded.result)
        return None
    if request.http.oversize:
        return TOO_LARGE
    parts = _form_parts(request.http)
    if (part := parts.get("file")) is None:
        return request.refuse(file_upload_invalid, Violation("file: Field required", "file"))
    name = re.split(r"[/\\]", part.get_filename(""))[-1]
    mime_type = part.get_content_type() if "content-type" in part else _type_by_name(name)
    name = name or f"unnamed{mimetypes.MimeTypes().guess_extension(mime_type) or ''}"
    if not _NAME.fullmatch(name):
        problem = 'Invalid filename: it must have 1 to 255 characters, and no <, >, :, ", |, ?, * or control character'
        return request.refuse(file_upload_invalid, Violation(problem, "file"))
    id = scripted_id("file_011", f"upload/{len(files)}", 21)
    metadata, gone_at = _metadata(id, name, mime_type, len(_bytes_in(part)), request.now), None
    if (expiry := parts.get("expires_in_seconds")) is not None:
        seconds = int(digits) if re.fullmatch(b"[0-9]{1,9}", digits := _bytes_in(expiry)) else 0
        if not _SHORTEST_LIFE <= seconds <= _LONGEST_LIFE:
            problem = f"expires_in_seconds: Input should be an integer from {_SHORTEST_LIFE} to {_LONGEST_LIFE}"
            return request.refuse(file_upload_invalid, Violation(problem, "expires_in_seconds"))
        gone_at = request.now + seconds
        metadata["expires_at"] = timestamp(gone_at)
    files[id] = File(metadata)
    request.fake.add_file(metadata, gone_at)
    return Answer(metadata)


def _find(request: EndpointRequest, id: str) -> File | None:
    is_deleted = request.fake.judge.transcript.issued.files.get(id) == DELETED
    return None if is_deleted else request.fake.states[Files].get(id)


def retrieve_metadata(request: EndpointRequest, id: str) -> Answer:
    return Answer(file.metadata) if (file := _find(request, id)) else Answer.error(404, not_found(id))


def download(request: EndpointRequest, id: str) -> Answer:
    if (file := _find(request, id)) is None:
        return Answer.error(404, not_found(id))
    if file.content is None:
        return Answer.error(400, f"File '{id}' is not downloadable")
    disposition = f"attachment; filename*=utf-8''{quote(file.metadata['filename'])}"
    headers = {"content-type": file.metadata["mime_type"], "content-disposition": disposition}
    return Answer(file.content, headers=headers)


def delete(request: EndpointRequest, id: str) -> Answer:
    if _find(request, id) is None:
        return Answer.error(404, not_found(id))
    deleted = {"id": id, "type": "file_deleted"}
    request.fake.add_file(deleted)
    return Answer(deleted)


def list_files(request: EndpointRequest) -> Answer:
    """A page with the cursors of both the API's ways to page, since clients of either age are in use."""
    query = dict(request.query)
    if ids := {id for key, value in request.query if key.startswith("ids") for id in value.split(",")}:
        query = {"limit": "1000"}
    elif "page" in query:
        query["after_id"] = query["page"].removeprefix("page_")
    newest_first = [file.metadata for file in reversed(request.fake.states[Files].values())]
    answer = page_of(newest_first, query, lambda id: _find(request, id) is not None and (not ids or id in ids))
    if answer.status == 200:
        answer.body["next_page"] = f"page_{answer.body['last_id']}" if answer.body["has_more"] else None
    return answer


def keep_made_files(answer: Answer, exchange: Exchange, fake: EndpointHost) -> None:
    """Keeps the files that a scripted response's code executions name. One that has only an id gets a placeholder."""
    given = as_dict(answer.message.get("files"))
    by_id = {made_file_id(name, content): (name, content) for name, content in given.items()}
    for result in filter(is_server_result, answer.content if is_made_up(answer) else ()):
        for output in blocks_of(as_dict(result.get("content")).get("content")):
            if not (id := as_text(output.get("file_id"))):
                continue
            name, content = by_id.get(id, ("output.txt", _PLACEHOLDER))
            body = body_of(as_read(content) if isinstance(content, dict) else {"text": content})
            metadata = _metadata(id, name, _type_by_name(name), len(body), exchange.time or 0.0)
            fake.states[Files][id] = File(metadata | {"downloadable": True}, body)
            fake.add_file(metadata if id in by_id else metadata | {"mime_type": ""})
