"""An import's findings, in the member's language."""

import ast
import re
from pathlib import Path

import pytest

from dashboard.findings import SENTENCES, translate_finding
from tests.imports.importer import table

CORE = Path(__file__).parents[2] / "retoma"
ROW_MODULES = ("amounts", "checking", "currencies", "dates", "entries", "inference", "people", "words")
ROW_CHECKS = [CORE / "recovery/import_activation.py", *(CORE / f"billing/imports/{name}.py" for name in ROW_MODULES)]


def sentences_in(paths):
    """Each as a pattern, with a wildcard for what is filled in."""
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        pieces = {piece for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
        for node in set(nodes) - docstrings - pieces:
            if isinstance(node, ast.Constant | ast.JoinedStr):
                parts = getattr(node, "values", [node])
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "\0" for part in parts)
                if re.search(r"\w \w.*\.( \0)?$", text):
                    yield re.escape(text).replace("\0", ".+")


def test_every_sentence_of_the_row_checks_is_listed_and_every_listed_one_is_in_use():
    written = list(sentences_in(CORE.rglob("*.py")))

    assert [own for own in sentences_in(ROW_CHECKS) if not any(re.match(own, listed) for listed in SENTENCES)] == []
    assert [listed for listed in SENTENCES if not any(re.fullmatch(own, listed) for own in written)] == []


@pytest.mark.parametrize("filling", ["7", "'50% or\n(x). Use y'"])
def test_each_sentence_is_known_as_itself_and_reads_the_same_in_english(filling):
    for sentence in SENTENCES:
        message = re.sub(r"%\(\w+\)s", filling, sentence)

        assert translate_finding(lambda known, **values: (known, known % values), message) == (sentence, message)


@pytest.mark.parametrize(
    ("locale", "amount", "flag", "passed"),
    [
        ("pt-BR", "não é um valor acima de zero, como 1234.56.", "Use true ou false.", "2026-09-02 já passou."),
        ("es-419", "no es un monto mayor que cero, como 1234.56.", "Usa true o false.", "2026-09-02 ya pasó."),
    ],
)
async def test_findings_are_translated_when_checked_and_once_stored(desk, locale, amount, flag, passed):
    await desk.post("/language", locale=locale)
    text = table(
        {"next_billing_at": "2026-09-02"},
        {"amount": "<i>free"},
        {"cancel_at_period_end": "maybe"},
        {"card_token": "sandbox:nonsense"},
    )

    for page in (await desk.upload(text), await desk.upload(text, write="good_rows")):
        for expected in (f"'<i>free' {amount}", flag, passed):
            assert expected in desk.words(page)
        assert '<span lang="en">Unknown sandbox outcome' in page.text
