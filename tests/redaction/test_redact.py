"""Which text is a secret and which is not, and how a command names one."""

import json
import os
import pprint
import shlex
import shutil
import subprocess
import sys

import pytest

from pytest_flakedetect.engine.outcomes import clip
from pytest_flakedetect.redaction import learn_options, redact, with_references
from pytest_flakedetect.shell import powershell_line, shell_line, without_secrets

FOREIGN = {"HOME": "/home/ci", "PATH": "/opt/ci/bin", "SHELL": "/bin/ksh"} | {
    f"SETTING_{n}": f"hidden-{n} " * 12 for n in range(40)
}


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://app:{}@db/x",
        "redis://:{}@cache:6379",
        "amqp://me@corp:{}@broker/",
        "https://host/hook?a=1&access_token={}&b=2",
        "https://host/blob?sig={}",
        "host=db password={} user=app",
        "host=db password='{}' user=app",
        "Server=db;Pwd={};Uid=app",
        "Server=db;PWD={};Uid=app",
        "usage: tool --api-token={} --verbose",
        "Command '['tool', '--password', '{}']' returned 1",
        "$ tool --client-secret {} run",
        "api_key    = '{}'",
        "headers = {{'Authorization': 'Bearer {}'}}",
        '{{"clientSecret": "{}"}}',
        "X-Api-Key: {}",
        "os.environ['DEPLOY_KEY'] = '{}'",
        "PGPASSWORD={}",
    ],
)
def test_a_secret_is_found_by_its_place(template):
    masked = redact(template.format("q7Lm2xVb9Rt4"))
    assert masked == template.format("***")
    assert redact(masked) == masked


@pytest.mark.parametrize("password", ["a@b", "a/b", "it's", "p%40ss", "test", "12ab"])
def test_any_password_of_a_url_is_masked(password):
    assert redact(f"'mysql://app:{password}@db/x'") == "'mysql://app:***@db/x'"


@pytest.mark.parametrize(
    "text",
    [
        "assert 1 == 2 and 'true' == 'test'",
        "connect(user=user, password=password, token=self.token)",
        "    token = lexer.next_token()\n    password = form['password']",
        "    request, username=username, password=password",
        "assert token == 'identifier'",
        "Token(token='NUMBER', key='user:12345')",
        "sorted(rows, key=len)",
        "cache_key = 'orders:2026:1'",
        "{'password': 'This field is required.'}",
        "KeyError: 'customer1234'",
        "ValueError: invalid token: expected a number",
        "argument --api-token: expected one argument; the --api-token option is required",
        "def login(password: str, max_tokens=1000, token_type='refresh2'):",
        "http://localhost:8080/users?email=ann@example.org&key=price",
        'f"postgresql://{user}:{password}@{host}/db"',
        "git@github.com:acme/shop.git, 3 passed in 0.12s, author='annabel1'",
        "assert {'EUR': '5.00 euros', 'USD': '6.00 dollars', 'GB...: 'pounds', ...} == {}",
        "{'ENGINE': 'postgresql', 'NAME': 'shop_test', 'USER': 'shopper', 'HOST': 'database'}",
        "Basic authentication failed",
    ],
)
def test_ordinary_text_stays(text):
    learn_options(["--api-token=1", "--auth", "true", "--password=test", "--secret=password"])
    assert redact(text) == text


@pytest.mark.parametrize(
    ("shown", "masked"),
    [
        ("denied for Zk83hQ0vLw52nYc7Pd19sXe4", "denied for ***"),
        ("assert 'Zk83hQ0v...19sXe4' == 'x'", "assert '***...***' == 'x'"),
        ("skipping 9 characters\n+ w52nYc7Pd19sXe4", "skipping 9 characters\n+ ***"),
        ("no role for b%26w%20film77 or b&w film77", "no role for *** or ***"),
        ("tadpole and tadpoles", "*** and tadpoles"),
    ],
)
def test_a_known_value_is_masked_whole_or_in_pieces(shown, masked):
    learn_options(["--token", "Zk83hQ0vLw52nYc7Pd19sXe4", "--dsn=pg://a:b%26w%20film77@h"])
    learn_options(["-o", "db_password=tadpole"])
    assert redact(shown) == masked


@pytest.mark.parametrize(
    "dump",
    [
        f"assert 'A' in environ({FOREIGN})",
        f"assert 'A' in {FOREIGN}",
        f"assert {str(FOREIGN)[:120]}...{str(FOREIGN)[-120:]} == 1",
        f"environ({{...}})\n[900 characters cut]\n{str(FOREIGN)[-60:]})",
        repr(FOREIGN.items()),
        json.dumps(FOREIGN, indent=1),
        "\n".join(f"E   + {line}" for line in pprint.pformat(FOREIGN).splitlines()),
        "\n".join(f"{name}={value}" for name, value in FOREIGN.items()),
    ],
    ids=["environ", "dict", "shortened", "cut", "items", "json", "diff", "env"],
)
def test_another_machines_environment_is_emptied(dump):
    assert "hidden" not in clip(dump, 500)
    assert "hidden" not in redact(dump)
    assert redact(redact(dump)) == redact(dump)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("--api-token=abcd", "--api-token=${S_API_TOKEN}"),
        ("--db-pass abcd -s", "--db-pass ${S_DB_PASS} -s"),
        ("--url=http://a:b@c --url http://d:e@f", "--url=${S_URL} --url ${S_URL_2}"),
        ("--where 'host=db password = abcd'", "--where ${S_WHERE}"),
        ("--mysql 'app:abcd@tcp(db:3306)/x'", "--mysql ${S_MYSQL}"),
        ("--header 'Authorization: Token abcd'", "--header ${S_HEADER}"),
        ("--env API_KEY=abcd", "--env ${S_ENV}"),
        ("-o api_key=abcd -osecret=abcd", "-o api_key=${S_API_KEY} -osecret=${S_SECRET}"),
        ("--override-ini=dsn=pg://a:b@c", "--override-ini=dsn=${S_DSN}"),
        ("--keyword=checkout --keep-going later --author=annabel --sort-key=price", None),
        ("--auth=none --max-tokens=4096 --token-file=t.txt --no-auth tests -p no:django", None),
        ("--url=http://localhost:80/a@b --image=shop:1@sha256:ab12 -o xfail_strict=true", None),
        ("--flake-beside=a.py::t[http://a:b@c] a.py::t[password=abcd] --auth a.py", None),
    ],
)
def test_a_variable_stands_for_a_secret_option(given, stored):
    expected = shlex.split((stored or given).replace("S_", "FLAKEDETECT_SECRET_"))
    assert with_references(shlex.split(given)) == expected
    assert with_references(expected) == expected


def old_line(write):
    return lambda words: without_secrets(write(words, {"PYTHONHASHSEED": "1"}))


@pytest.mark.parametrize(
    ("shell", "write"),
    [
        ("sh", lambda words: shell_line(with_references(words))),
        ("sh", old_line(shell_line)),
        ("pwsh", lambda words: powershell_line(with_references(words))),
        ("pwsh", old_line(powershell_line)),
    ],
    ids=["sh", "sh-stored", "pwsh", "pwsh-stored"],
)
def test_a_command_takes_its_secrets_from_variables(shell, write):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    echo = [sys.executable, "-c", "print(ascii(__import__('sys').argv[1:]))"]
    line = write([*echo, "--token=it's; abcd", "--dsn", "pg://a:abcd@h", "${HOME}", "a b"])
    assert "abcd" not in line

    def run(**variables):
        env = os.environ | {f"FLAKEDETECT_SECRET_{k}": v for k, v in variables.items()}
        return subprocess.run([shell, "-c", line], env=env, capture_output=True, text=True)

    token, dsn = "a \"b\" $(c) 'd' * \\", "pg://e"
    words = [f"--token={token}", "--dsn", dsn, "${HOME}", "a b"]
    assert run(TOKEN=token, DSN=dsn).stdout.strip() == ascii(words)
    unset = run(TOKEN=token)
    assert (bool(unset.returncode), unset.stdout) == (True, "")
    assert "FLAKEDETECT_SECRET_DSN: set this variable" in unset.stderr
