"""A vcrpy file with new traffic of the API in place of the old. Other services' entries stay as they are."""

from __future__ import annotations

from typing import Any, TypeVar
from urllib.parse import urlsplit

import yaml

from ..cassette.documents import MAX_FILE_DEPTH
from ..cassette.files import Recording
from ..cassette.model import Cassette
from ..cassette.yaml_writer import to_yaml
from ..protocol.values import Json
from .vcrpy_export import vcrpy_data, vcrpy_json

Entry = TypeVar("Entry")


def _new_entries(old: Recording, cassette: Cassette) -> list[Json]:
    """vcrpy compares the host and the query, of which a cassette knows nothing."""
    entries: list[Json] = vcrpy_data(cassette)["interactions"]
    for request in (entry["request"] for entry in entries):
        path = urlsplit(request["uri"]).path
        urls = (record.url for record in old.records if record.url.partition("?")[0].endswith(path))
        url, query = next(urls, request["uri"]), request["uri"].partition("?")[2]
        request["uri"] = f"{url.partition('?')[0]}?{query}" if query else url
    return entries


def _spliced(entries: list[Entry], is_replaced: list[bool], new: list[Entry]) -> list[Entry]:
    kept = [entry for entry, replaced in zip(entries, is_replaced, strict=True) if not replaced]
    start = [*is_replaced, True].index(True)
    return kept[:start] + new + kept[start:]


def _entry_nodes(root: Any) -> Any:
    return next(value for key, value in root.value if key.value == "interactions")


def refreshed_text(old: Recording, cassette: Cassette) -> str:
    new = _new_entries(old, cassette)
    held = {item.place for item in old.found} | {item.place for item in old.others}
    is_replaced = [tuple(record.request.place) in held for record in old.records]
    if old.document.is_json:
        entries = _spliced(old.data["interactions"], is_replaced, new)
        return vcrpy_json(old.data | {"interactions": entries})
    # As nodes, the other entries keep their binary bodies and Python tags.
    root: Any = yaml.compose(old.document.source, yaml.SafeLoader)
    written = yaml.compose(to_yaml({"interactions": new}, shared_from_depth=MAX_FILE_DEPTH), yaml.SafeLoader)
    _entry_nodes(root).value = _spliced(_entry_nodes(root).value, is_replaced, _entry_nodes(written).value)
    text: str = yaml.serialize(root, Dumper=yaml.SafeDumper, allow_unicode=True)
    return text
