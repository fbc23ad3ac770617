"""The settings of `cmdrift notify`."""

import re
from dataclasses import dataclass

from cmdrift.config.declare import check, setting
from cmdrift_worker.settings.worker import ServiceSettings

KINDS = ("change", "harmful-extension", "input-fault", "extension")


@dataclass(frozen=True)
class NotifySettings(ServiceSettings):
    """Which episodes are posted, where to, and how often."""

    webhook_url: str = setting("", "Where to post, such as a Slack webhook.", secret=True)
    page_on: tuple[str, ...] = setting(
        KINDS[:3], "Kinds of confirmed episode to post. `extension` adds the harmless ones."
    )
    page_interval: float = setting(
        10.0, "Seconds after a post in which further episodes gather into one.", (1, 3600)
    )
    notify_group: str | None = setting(
        None, "The consumer group that keeps track of what was posted. By default, GROUP-notify."
    )
    runbook_url: str | None = setting(None, "Where you keep the runbook, for a link in each post.")

    def __post_init__(self) -> None:
        check(self)
        if not self.webhook_url:
            raise ValueError("set CMDRIFT_WEBHOOK_URL or CMDRIFT_WEBHOOK_URL_FILE")
        if not self.page_on or not set(self.page_on) <= set(KINDS):
            raise ValueError(f"page_on takes one or more of {', '.join(KINDS)}")
        if self.runbook_url and not re.fullmatch(r"https?://[^\s#<>|]{1,500}", self.runbook_url):
            raise ValueError("runbook_url must be an http(s) URL without a #")
