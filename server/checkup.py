"""What `retoma doctor` looks at."""

import asyncio
from contextlib import AsyncExitStack
from enum import StrEnum
from typing import NamedTuple

from retoma.outbox.mail import missing_mail_settings
from retoma.outbox.smtp import ServerTrouble, connection_to
from retoma.recovery.queues import measure_queues
from retoma.rules.refusal import Refusal
from retoma.services import Services
from retoma.store.database import where
from retoma.store.models import Organization
from retoma.upkeep.secret_key import matches_fingerprint, sealed_secrets
from server.problem import Problem
from server.settings import Settings, load_settings, unread_variables
from server.wiring import check_broker, describe_key_mismatch, open_services, require_database

LATE_AFTER_SECONDS = 600


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    verdict: Verdict
    subject: str
    detail: str


async def check_everything() -> list[Finding]:
    try:
        settings = load_settings()
    except Problem as problem:
        return [Finding(Verdict.FAIL, "settings", str(problem))]
    findings = [_settings(settings), *(Finding(Verdict.WARN, "settings", remark) for remark in unread_variables())]
    findings += [await _broker(settings), await _mail(settings)]
    try:
        require_database(settings)
    except Problem as problem:
        return [*findings, Finding(Verdict.WARN, "database", f"{problem} The first start makes one.")]
    async with AsyncExitStack() as stack:
        try:
            services = await stack.enter_async_context(open_services(settings))
        except Problem as problem:
            return [*findings, Finding(Verdict.FAIL, "database", str(problem))]
        organizations = await Organization.all().order_by("id")
        findings += [
            _database(settings, len(organizations)),
            *await _secrets(services, settings),
            await _jobs(services),
        ]
        for organization in organizations:
            findings += await _organization(services, organization)
    return findings


def _settings(settings: Settings) -> Finding:
    if settings.public_url is None:
        return Finding(Verdict.WARN, "settings", "RETOMA_PUBLIC_URL is not set, so links work only on this machine.")
    if not settings.public_url.startswith("https://"):
        return Finding(Verdict.WARN, "settings", "RETOMA_PUBLIC_URL is not HTTPS, so links travel in the clear.")
    return Finding(Verdict.OK, "settings", f"Links lead to {settings.public_url}.")


async def _broker(settings: Settings) -> Finding:
    try:
        await check_broker(settings)
    except Problem as problem:
        return Finding(Verdict.FAIL, "broker", str(problem))
    return Finding(Verdict.OK, "broker", "Redis answers." if settings.broker_url else "In memory, for one process.")


async def _mail(settings: Settings) -> Finding:
    if (server := settings.mail.smtp) is None:
        return Finding(Verdict.WARN, "mail", "RETOMA_SMTP_URL is not set, so only a sandbox's inbox gets e-mail.")
    try:
        async with connection_to(server) as connection:
            await connection.check()
    except ServerTrouble as trouble:
        return Finding(Verdict.FAIL, "mail", str(trouble))
    return Finding(Verdict.OK, "mail", f"{server.host}:{server.port} answers.")


def _database(settings: Settings, organization_count: int) -> Finding:
    which = f"{'PostgreSQL' if settings.uses_postgres else 'SQLite'} at {where(settings.database)}"
    if not organization_count:
        return Finding(Verdict.WARN, "database", f"{which} has no organization.")
    return Finding(Verdict.OK, "database", f"{which}, migrated.")


async def _secrets(services: Services, settings: Settings) -> list[Finding]:
    secrets = await sealed_secrets()
    if not secrets and not await matches_fingerprint(services.vault):
        return [Finding(Verdict.FAIL, "secrets", describe_key_mismatch(settings))]
    unreadable = [what for what, sealed in secrets.items() if not services.vault.can_decrypt(sealed)]
    return [Finding(Verdict.FAIL, "secrets", f"{settings.key_location} cannot read {what}.") for what in unreadable]


async def _jobs(services: Services) -> Finding:
    queues = await measure_queues(services)
    summary = f"{queues.backlog} due, {queues.pending_charges} charges pending, {queues.outbox} e-mails queued."
    if queues.lateness_seconds > LATE_AFTER_SECONDS:
        late = f"The oldest is {queues.lateness_seconds / 60:.0f} minutes late. Is a worker running?"
        return Finding(Verdict.WARN, "jobs", f"{summary} {late}")
    return Finding(Verdict.OK, "jobs", summary)


async def _organization(services: Services, organization: Organization) -> list[Finding]:
    label = f"{organization.name} ({organization.id})"
    findings = await asyncio.gather(*(_gateway(services, organization, name) for name in organization.gateway_secrets))
    if organization.gateway is None:
        findings.append(Finding(Verdict.WARN, "gateway", "none is connected."))
    if organization.restored_from is not None:
        findings.append(Finding(Verdict.WARN, "gateway", _restore_pause(organization)))
    elif organization.pause is not None:
        why = "by the merchant." if organization.pause.by_merchant else f"by a fault: {organization.reported_fault[1]}"
        findings.append(Finding(Verdict.WARN, "gateway", f"charging is paused {why}"))
    if missing := missing_mail_settings(services, sandbox=organization.is_sandbox):
        findings.append(Finding(Verdict.FAIL, "mail", f"its e-mail waits for {' and '.join(missing)}."))
    return [finding._replace(detail=f"{label}: {finding.detail}") for finding in findings]


def _restore_pause(organization: Organization) -> str:
    problem, resumes_at = organization.restore_problem, organization.restore_resumes_at
    if resumes_at and not problem:
        return f"paused until {resumes_at:%F %R} UTC, for payments that show late after the restore."
    return f"paused until what was paid since the restored backup is known. {problem or ''}".strip()


async def _gateway(services: Services, organization: Organization, name: str) -> Finding:
    try:
        fault = await services.gateways.line(organization, name).gateway.check()
    except Refusal as refusal:
        return Finding(Verdict.FAIL, "gateway", refusal.message)
    if fault is not None:
        return Finding(Verdict.FAIL, "gateway", fault.detail)
    return Finding(Verdict.OK, "gateway", f"{name} accepts the key.")
