"""Alerts by ntfy, Telegram, mail, webhook and the other services that Apprise knows."""

from fieldear import Notifier, hookimpl
from fieldear_apprise.notifier import AppriseNotifier


@hookimpl
def fieldear_notifiers() -> list[type[Notifier]]:
    return [AppriseNotifier]
