"""Writes the request schema from the types of the installed `anthropic`. Run it after each release of the SDK."""

from replay.shapes.known import SAVED_FILE
from replay.shapes.schema import to_text
from replay.shapes.sdk_types import installed_schema

if __name__ == "__main__":
    schema = installed_schema()
    SAVED_FILE.write_text(to_text(schema), "utf-8")
    print(f"wrote {SAVED_FILE} from anthropic {schema.sdk_version}")
