"""Without `--write`, `migrate` claims nothing that it has not done."""

from recordings import api_key, entry, vcrpy, write
from support import body, cli


def test_a_file_that_still_holds_a_secret_is_not_called_scrubbed(in_tmp_path):
    file = write(in_tmp_path / "key.yaml", vcrpy(entry(body(f"My key is {api_key()}"))))
    output = cli("migrate", file).output
    assert "1 turn; holds secrets" in output and "--write would have scrubbed" in output
    assert "secrets scrubbed" not in output
    assert api_key() in file.read_text() and api_key() not in output
