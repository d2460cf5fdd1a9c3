"""What an audit reports."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import msgspec

FindingKind = Literal[
    "forged", "unsigned", "unreadable", "unknown_key", "conflict", "missing", "altered"
]

MAX_LISTED = 10_000


class Finding(msgspec.Struct, frozen=True, rename="camel"):
    kind: FindingKind
    tenant_id: str | None
    job_id: str | None
    detail: str


@dataclass
class AuditReport:
    events: int = 0
    jobs: int = 0
    results: int = 0
    objects: int = 0
    expired: int = 0
    unfinished: int = 0
    kept_since: datetime | None = None  # before which the topic's retention may have dropped events
    finding_count: int = 0
    findings: list[Finding] = field(default_factory=list)  # the first MAX_LISTED

    def add(self, finding: Finding) -> None:
        self.finding_count += 1
        if len(self.findings) < MAX_LISTED:
            self.findings.append(finding)
