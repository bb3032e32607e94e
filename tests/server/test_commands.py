import socket
import sys

import pytest

from server.problem import Problem
from server.settings import Settings
from server.wiring import check_broker
from tests.support.fake_stripe import fake_stripe
from tests.support.processes import free_port

HEAVY_IMPORTS = "import sys, server.cli; print(*{'tortoise', 'strawberry', 'pydantic', 'uvicorn'} & set(sys.modules))"


def assert_one_line(result, cause):
    assert result.status != 0
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    assert cause in line


async def test_the_help_needs_none_of_the_heavy_libraries(retoma):
    assert "serve" in (await retoma.run("--help")).stdout

    retoma.command = [sys.executable, "-c", HEAVY_IMPORTS]
    assert (await retoma.run()).stdout == "\n"


async def test_an_organization_is_created_listed_and_given_another_key(retoma):
    server = await retoma.serve()
    options = ["--sandbox", "--timezone", "America/Sao_Paulo", "--clock", "2026-10-01T12:00:00Z", "--locale", "pt-BR"]
    shop = await retoma.new_shop(server, *options)
    first_key, shop.api_key = shop.api_key, (await retoma.json("org", "key", shop.id))["api_key"]

    assert shop.api_key != first_key
    assert (await shop.now()).isoformat() == "2026-10-01T12:00:00+00:00"
    assert await retoma.json("org", "list") == [
        {"id": shop.id, "name": "Clube do Café", "sandbox": True, "timezone": "America/Sao_Paulo"}
    ]
    assert {path.stat().st_mode & 0o777 for path in retoma.directory.glob("*/*") if path.stat().st_size} == {0o600}


async def test_bad_arguments_get_one_line_that_names_the_cause(retoma):
    assert_one_line(await retoma.run("org", "create", "A", "--timezone", "Mars/Base"), "Unknown time zone 'Mars/Base'")
    assert_one_line(await retoma.run("org", "create", "A", "--sandbox", "--clock", "noon"), "--clock must be a time")
    assert_one_line(await retoma.run("org", "key", "org_unknown"), "There is no such organization.")
    assert_one_line(await retoma.run("serve", "--port", "70000"), "--port")
    assert await retoma.json("org", "list") == []


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("public_url", "example", "RETOMA_PUBLIC_URL must be a URL"),
        ("data_dir", "a-file/data", "Cannot use the data directory a-file/data (RETOMA_DATA_DIR): Not a directory"),
        ("database_url", "sqlite://a-file", "Cannot open the database a-file: file is not a database"),
        ("database_url", "postgres://u:hunter2@127.0.0.1:{port}/db", "Cannot open the database 127.0.0.1:{port}/db"),
        ("broker_url", "redis://:hunter2@127.0.0.1:{port}", "Cannot reach Redis at 127.0.0.1:{port}"),
    ],
)
async def test_a_bad_setting_gets_one_line_that_names_the_cause(retoma, name, value, cause):
    (retoma.directory / "a-file").write_text("neither a directory nor a database" * 10)
    port = free_port()

    result = await retoma.run("serve", "--port", 0, secret_key="s" * 32, **{name: value.format(port=port)})

    assert_one_line(result, cause.format(port=port))
    assert "hunter2" not in result.stderr


async def test_a_redis_that_takes_no_writes_fails_the_check(redis):
    redis.client.config_set("maxmemory", 1)

    with pytest.raises(Problem, match="maxmemory"):
        await check_broker(Settings(broker_url=redis.url))


async def test_a_port_in_use_is_named(retoma):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        assert_one_line(await retoma.run("serve", "--port", port), f"port {port}: Address already in use")


async def test_the_doctor_tells_what_works_from_what_does_not(retoma, smtp, redis):
    async def verdicts():
        result = await retoma.run("doctor")
        assert "sk_test" not in result.stdout
        return result.status, {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()}

    async with fake_stripe() as stripe:
        retoma.configure(**smtp.settings, broker_url=redis.url, stripe_api_url=stripe.url)
        retoma.configure(public_url="https://billing.example.com")
        server = await retoma.serve()
        shop = await retoma.new_shop(server)
        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        await server.stop()
        healthy = dict.fromkeys(["settings", "broker", "mail", "database", "jobs", "gateway"], "ok")
        assert await verdicts() == (0, healthy)

        smtp.stop()
        redis.stop()
        stripe.secret_key = "sk_test_rolled"
        assert await verdicts() == (1, healthy | dict.fromkeys(["broker", "mail", "gateway"], "FAIL"))

    assert (smtp.messages, stripe.captures) == ([], [])
