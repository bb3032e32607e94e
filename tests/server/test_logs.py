import json
import logging
import sys

import pytest

from retoma.store.vault import Vault
from server.logs import Formatter, redact

CRASH = (
    "from server.logs import configure_logs; configure_logs('info', as_json=True); raise OSError('to ana@example.com')"
)
TOKEN = Vault("secret").sign("link", "sub_0123456789abcdef.1790000000")


@pytest.mark.parametrize(
    ("text", "logged"),
    [
        ("550 <joão.o'neil+x@exemplo.com.br> unknown", "550 <[e-mail]> unknown"),
        ("GET /?to=ana%40example.com", "GET /?to=[e-mail]"),
        (f"at https://example.com/pay/{TOKEN}/card", "at https://example.com/pay/[token]/card"),
        (f"at /dashboard/sign-in/{'0f' * 24}", "at /dashboard/sign-in/[token]"),
        ("550 ana@example.com: caixa inv\udce1lida", "550 [e-mail]: caixa inv?lida"),  # a reply in Latin-1
        ("Invalid key: sk_live_51Ab****cdef, whsec_aB+/c=", "Invalid key: [key], [key]"),
        ("key rk_test_0123abcd", "key [key]"),
        ("Authorization: Basic c2tfdGVzdF8xMjM0NTY3OA==", "Authorization: [key]"),
        ("postgres://retoma:p@ss@db/retoma", "postgres://[credentials]@db/retoma"),
        ("Could not settle charge ch_066440e2649590d3d9fa56c7", "Could not settle charge ch_066440e2649590d3d9fa56c7"),
    ],
)
def test_secrets_and_addresses_are_taken_out(text, logged):
    assert redact(text) == logged


@pytest.mark.parametrize("as_json", [True, False])
def test_the_message_its_fields_and_its_exception_are_all_redacted(as_json):
    error = ValueError(f"bad link {TOKEN}")
    fields = {"msg": "To %s", "args": ("ana@example.com",), "key": "rk_live_abc", "tries": 3, "name": "library"}
    record = logging.makeLogRecord(fields | {"exc_info": (ValueError, error, None), "levelname": "ERROR"})

    line = Formatter(as_json=as_json).format(record)

    if as_json:
        expected = {"level": "error", "message": "To [e-mail]", "key": "[key]", "tries": 3}
        assert json.loads(line).items() >= (expected | {"exception": "ValueError: bad link [token]"}).items()
    else:
        assert line.endswith("ERROR   To [e-mail] key=[key] tries=3\nValueError: bad link [token]")


async def test_the_error_that_ends_a_process_is_logged_like_any_other(retoma):
    retoma.command = [sys.executable, "-c", CRASH]

    result = await retoma.run()

    assert result.status == 1
    assert json.loads(result.stderr)["exception"].endswith("OSError: to [e-mail]")
