"""Secrets in the syntaxes that tools return, and the ordinary values that look like them."""

import json
import uuid

import pytest
from recordings import api_key, entry, message, noise, vcrpy, write
from support import body, cli, cli_process, echo, results_for, tool, tool_use, user

import replay
from replay.cassette.build import cassette_from_interactions
from replay.cassette.files import load_cassette
from replay.cassette.format import cassette_text
from replay.cassette.scrubbing import scrub
from replay.protocol.traffic import Answer, Interaction
from replay.secrets.patterns import SCRUBBED, mask
from replay.secrets.scanner import Scanner

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RANDOM = noise(32, "shape")
HEX = RANDOM.encode().hex()[:32]
UUID = str(uuid.UUID(HEX))
CHOSEN, WORD = "Autumn1999!", "mellon"
# Each text has `VALUE` where the secret stands.
PLACES = {
    RANDOM: [
        '{"token": "VALUE"}',
        "JIRA_TOKEN=VALUE",
        "GITHUB_PAT=VALUE",
        "SECRET_KEY_BASE=VALUE",
        "https://crm.test/c?token=VALUE&page=2",
        "https://maps.test/api?key=VALUE",
        "https://files.test/c?sv=2022&sig=VALUE",
        "https://VALUE@git.test/a.git",
        "redirect=a%3Faccess_token%3DVALUE",
        "Set-Cookie: sid=VALUE; Path=/; HttpOnly",
        "Authorization: ApiKey VALUE",
        '[("Authorization", "Basic VALUE")]',
        '{"name": "DB_PASSWORD", "value": "VALUE"}',
        '{"value": "VALUE", "name": "client_secret"}',
        "- name: API_TOKEN\n  value: VALUE\n- name: MODE\n  value: fast",
        '<add key="ApiKey" value="VALUE"/>',
        "<key>APIKey</key><string>VALUE</string>",
        "AccountName=a;AccountKey=VALUE;EndpointSuffix=x",
        'os.environ["API_KEY"] = "VALUE"',
        "const stripeKey = `VALUE`;",
        '{"api_keys": ["VALUE"]}',
        "deploy --token VALUE now",
        "The API key is VALUE.",
        "https://hooks.slack.com/services/VALUE",
    ],
    CHOSEN: [
        "DB_PASSWORD=VALUE",
        "Server=db;User Id=sa;Password=VALUE;Encrypt=true",
        '{"Name":"/prod/db/password","Type":"SecureString","Value":"VALUE"}',
        '<wsse:Password Type="text">VALUE</wsse:Password>',
        '<input type="password" name="password" value="VALUE">',
        'password: str = "VALUE"',
        "password: |\n  VALUE",
        "define('DB_PASSWORD', 'VALUE');",
        "curl -u ada:VALUE https://x.test",
        "mysql -u root -pVALUE shop",
        "docker login -u ada -p VALUE",
        "get(url, auth=('ada', 'VALUE'))",
        "Your password is VALUE",
        "| password | VALUE |",
        "**Password:** VALUE",
        "{&quot;password&quot;:&quot;VALUE&quot;}",
    ],
    WORD: [
        "host=db password=VALUE dbname=x",
        "UID=sa;PWD=VALUE;",
        "db:\r\n  password: VALUE\r\n  port: 1",
        '{"password":\n  "VALUE"}',
        "'password' => 'VALUE'",
        "CREATE USER a WITH PASSWORD 'VALUE';",
        "CREATE USER a IDENTIFIED BY 'VALUE';",
        "redis://:VALUE@cache:6379",
        "app:VALUE@tcp(db:3306)/x",
        "QUEUE_PASS=VALUE",
        "mongosh --password VALUE --quiet",
        '{ user: "a", pass: "VALUE" }',
    ],
    "ab&cd;Ef9,x": ["DB_PASSWORD=VALUE\nMODE=fast", '{"password": "VALUE"}'],
    "p@ss/w0rd": ["postgres://app:VALUE@db/x?user=a@b"],
    "Test-" + RANDOM: ['{"password": "VALUE"}'],
    "Test-mellon": ['{"password": "VALUE"}'],
    "shpat_" + HEX: ["use VALUE."],
    "SG." + noise(22) + "." + noise(43): ["use VALUE."],
}
ORDINARY = [
    '{"max_tokens": "1024", "total_tokens": 123456789}',
    *(
        json.dumps({name: RANDOM})
        for name in ("nextPageToken", "NextToken", "sort_key", "public_key", "key", "token_id")
    ),
    f"?pageToken={RANDOM}",
    json.dumps({"idempotency_key": UUID, "session_id": UUID, "order_key": UUID}),
    '{"token": "ETH", "token_type": "Bearer", "boarding_pass": "BA2490-12A", "secret_name": "prod/db"}',
    f"https://tracker.example.org/issues/{UUID}",
    f"List the invoices of organization {UUID}",
    "PWD=/home/ada",
    "def log_in(password: str, auth: httpx2.Auth): connect(password=password)",
    'password = request.form["password"]',
    "const token = await getToken();",
    "password: z.string().min(8),",
    'ENV_API_KEY = "ANTHROPIC_API_KEY"',
    "api_key: ${{ secrets.KEY }}",
    '["password", "email"]',
    "The password is incorrect.",
    "With the SDK, pass `betas=[...]`. Second pass: done",
    "Cookie: chocolate chip",
    "mysql -u root -p shop",
    "psql --password --host db1.test",
    "ssh://git@git.test/a and http://localhost:8080/users/@ada",
]


def cassette_of(*pairs):
    return cassette_from_interactions([Interaction(request, answer=answer) for request, answer in pairs], "x")


@pytest.mark.parametrize(("secret", "text"), [(secret, text) for secret in PLACES for text in PLACES[secret]])
def test_the_secret_goes_and_the_text_around_it_stays(secret, text):
    assert mask(text.replace("VALUE", secret)) == text.replace("VALUE", SCRUBBED)
    assert mask(text.replace("VALUE", SCRUBBED)) == text.replace("VALUE", SCRUBBED)


@pytest.mark.parametrize("text", ORDINARY)
def test_an_ordinary_value_stays(text):
    assert mask(text) == text


def test_every_cookie_of_a_header_goes():
    assert mask(f"Cookie: a=dark; sid={RANDOM}\nHost: x") == f"Cookie: a={SCRUBBED}; sid={SCRUBBED}\nHost: x"


@pytest.mark.parametrize(
    "value",
    [
        {"token": RANDOM},
        {"env": [{"name": "DB_PASSWORD", "value": RANDOM}]},
        {"headers": [["Authorization", f"Basic {RANDOM}"]]},
        {"api_keys": [RANDOM]},
        {"password": {"value": RANDOM}},
    ],
)
def test_a_name_in_a_calls_input(value):
    expected = json.loads(json.dumps(value).replace(RANDOM, SCRUBBED))
    clean, _ = scrub(cassette_of((body(), Answer(message(tool_use(input=value))))), [])
    assert clean.turns[0].content[0]["input"] == Scanner().mask_value(value) == expected


def test_a_cassette_without_all_these_secrets_replays_with_no_finding():
    output = "\n".join(text.replace("VALUE", secret) for secret in PLACES for text in PLACES[secret])
    with replay.MessagesAPI() as api:
        api.reply(replay.call("lookup")).reply("Done")
        called = api.client.messages.create(**body(tools=[tool()])).to_dict()
        second = body("Hello", echo(called), results_for(called, output), tools=[tool()])
        api.client.messages.create(**second)
        api.save("played.yaml", as_played=True)
    [stored] = load_cassette("played.yaml").turns[1].messages[0]["content"]
    assert [secret for secret in PLACES if secret in stored["content"]] == []
    with replay.MessagesAPI("played.yaml", match="exact") as api:
        api.client.messages.create(**body(tools=[tool()]))
        assert api.client.messages.create(**second).content[0].text == "Done"
    assert api.findings == []
    assert cli("check", "played.yaml").exit_code == 0


def test_a_uuid_near_org_is_a_secret_only_in_the_apis_error(in_tmp_path):
    call = message(tool_use(input={"id": UUID}), stop_reason="tool_use")
    source = write(in_tmp_path / "vcr.yaml", vcrpy(entry(body(f"Invoices of organization {UUID}"), call)))
    cli("convert", source, "ours.yaml")
    assert load_cassette("ours.yaml").turns[0].content[0]["input"] == {"id": UUID}
    error = Answer.error(429, f"Too many bytes (org: {UUID}); see https://example.org/{(page := uuid.uuid4())}")
    written = cassette_text(scrub(cassette_of((body(), error)), [])[0])
    assert UUID not in written
    assert str(page) in written


def test_scrubbing_says_what_it_removed_and_where():
    pairs = [(body(f"Use {api_key(seed)}", system="DB_PASSWORD=mellon"), Answer(message(id=seed))) for seed in "ab"]
    assert scrub(cassette_of(*pairs), [])[1] == [
        "scrubbed a credential from turn 1, request.system",
        "scrubbed an Anthropic key from turn 1, request.messages.0.content, and 1 more place",
    ]
    assert scrub(cassette_of((body(), Answer(message()))), [])[1] == []


@pytest.mark.slow
def test_names_over_and_over_do_not_stall_the_search(in_tmp_path):
    """A quadratic pattern needs hours for this, and `cli_process` gives up after two minutes."""
    units = ["token=", "key", "auth:'", '"name":"token",', "cookie:a=", "secret>", "mysql ", "a_key ", "r8_", "::a "]
    texts = [unit * (200_000 // len(unit)) for unit in units]
    assert cli_process("check", write(in_tmp_path / "r.json", json.dumps(body(user(*texts))))).returncode in (0, 1)
