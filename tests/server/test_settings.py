from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from retoma.services import SmtpServer
from server.problem import Problem
from server.settings import Settings, load_settings, unread_variables


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("DATABASE_URL", "mysql://u:hunter2@db/retoma", "RETOMA_DATABASE_URL must be a URL such as postgres://"),
        ("DATABASE_URL", "sqlite://:memory:", "RETOMA_DATABASE_URL must be"),
        ("DATABASE_URL", "postgres://u:hunter2@db/retoma", "RETOMA_SECRET_KEY is required with PostgreSQL"),
        ("BROKER_URL", "amqp://u:hunter2@queue", "RETOMA_BROKER_URL must be a URL such as redis://"),
        ("BROKER_URL", "redis://queue?socket_timeout=soon", "RETOMA_BROKER_URL Invalid value for 'socket_timeout'"),
        ("BROKER_URL", "redis://queue/retoma", "RETOMA_BROKER_URL must give its database as a number"),
        ("BROKER_URL", "redis://u:12?hunter2@queue", "with its user and password percent-encoded"),
        ("DATABASE_URL", "postgres://u:12/hunter2@db/retoma", "with its user and password percent-encoded"),
        ("DATABASE_URL", "postgres://u:hunter2@db/retoma?sslmode=require", "takes no TLS options: set PGSSLMODE"),
        ("DATABASE_URL", "postgres://u:hunter2@db/retoma?maxsize=many", "must give maxsize as a number"),
        ("SECRET_KEY", "hunter2", "RETOMA_SECRET_KEY must have at least 32 characters"),
        ("PUBLIC_URL", "billing.example.com", "RETOMA_PUBLIC_URL must be a URL"),
        ("PUBLIC_URL", "https://example.com/billing", "RETOMA_PUBLIC_URL must have only a scheme, a host and a port"),
        ("SMTP_URL", "smtp://u:hunter2@mail:port", "RETOMA_SMTP_URL must be a URL such as smtp://"),
        ("SMTP_URL", "smtp://u:hunter2@mail", "RETOMA_MAIL_FROM is required with RETOMA_SMTP_URL"),
        ("MAIL_FROM", "billing", "RETOMA_MAIL_FROM must be an e-mail address"),
        ("SANDBOX_MAIL", "yes", "RETOMA_SANDBOX_MAIL must be 'inbox' or 'smtp'"),
        ("SANDBOX_MAIL", "smtp", "RETOMA_SMTP_URL is required with RETOMA_SANDBOX_MAIL=smtp"),
    ],
)
def test_a_bad_setting_is_named_and_no_password_is_echoed(monkeypatch, name, value, complaint):
    monkeypatch.setenv(f"RETOMA_{name}", value)

    with pytest.raises(Problem) as raised:
        load_settings()

    assert complaint in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_an_empty_setting_is_an_absent_one(monkeypatch):
    monkeypatch.setenv("RETOMA_DATABASE_URL", "")

    assert load_settings().database == f"sqlite://{Path.cwd()}/retoma-data/retoma.sqlite3"


def test_a_variable_that_is_no_setting_is_remarked_on(monkeypatch):
    for name in ("DATABSE_URL", "SERVICE_HOST", "TARGET_DATABASE_URL", "LOG_LEVEL"):
        monkeypatch.setenv(f"RETOMA_{name}", "hunter2")

    assert unread_variables() == [
        "RETOMA_DATABSE_URL is not a setting, and is ignored. Did you mean RETOMA_DATABASE_URL?",
        "RETOMA_SERVICE_HOST is not a setting, and is ignored.",
    ]


def test_the_mail_server_is_read_from_its_url():
    settings = Settings(smtp_url="smtps://me%40example.com:p%2Fss@mail.example.com", mail_from="A <a@example.com>")

    assert settings.mail.smtp == SmtpServer("mail.example.com", 465, True, "me@example.com", "p/ss")
    assert "p%2Fss" not in repr(settings)


def test_simultaneous_first_starts_agree_on_one_private_secret(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        secrets = set(pool.map(Settings.secret, [Settings(data_dir=tmp_path)] * 8))

    [path] = tmp_path.iterdir()
    assert secrets == {path.read_text().strip()}
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_damaged_secret_is_never_replaced(tmp_path):
    (tmp_path / "secret.key").write_text("")

    with pytest.raises(Problem, match="does not hold a secret key"):
        Settings(data_dir=tmp_path).secret()
