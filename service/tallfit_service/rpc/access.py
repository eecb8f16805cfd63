"""Bearer tokens, and the role that each method needs."""

import enum
import hashlib
import hmac
import logging
import re
import time
from collections.abc import Iterable
from pathlib import Path

from tallfit_service.errors import InvalidArgument, PermissionDenied, Unauthenticated

RELOAD_SECONDS = 1
MIN_TOKEN_LENGTH = 16

type Metadata = Iterable[tuple[str, str | bytes]]

log = logging.getLogger(__name__)


class Role(enum.IntEnum):
    """Each may do all that those before it may."""

    NONE = 0
    PREDICT = 1
    FIT = 2
    ADMIN = 3


_METHODS = {
    Role.PREDICT: """
        Predict StreamPredict GetModel ListModels ListModelRevisions StreamCoefficients
        StreamCovariance GetPath StreamTable TestHypotheses EstimateCombinations EstimateEffects
        CompareModels GetConditioning GetAnova ExportModel ExportSql
        Check Watch ServerReflectionInfo
    """,
    Role.FIT: """
        SubmitFit SubmitRefit DryRunFit SubmitEvaluation SubmitScore GetJob ListJobs WatchJob
        CancelJob DescribeData UploadData ImportModel SetAlias RollBackAlias
    """,
    Role.ADMIN: "DeleteModel",
}
ROLES = {method: role for role, methods in _METHODS.items() for method in methods.split()}

_LINE = re.compile(rf"(predict|fit|admin)\s+([!-~]{{{MIN_TOKEN_LENGTH},}})(?:\s+#.*)?", re.I)


class Tokens:
    """The tokens of a file, which is read again as it changes. Only their digests are kept."""

    def __init__(self, path: Path) -> None:
        self._path, self._due, self._complaint = path, 0.0, ""
        self._roles, fault = self._read()
        if fault or not self._roles:
            raise InvalidArgument(fault or f"{path} holds no token.", "BAD_SETTING", "tokens_file")

    def check(self, method: str, metadata: Metadata) -> None:
        header = next((value for key, value in metadata if key == "authorization"), "")
        scheme, _, token = str(header).partition(" ")
        if scheme.lower() != "bearer":
            message = "The server needs a token. Give token=, --token or TALLFIT_TOKEN."
            raise Unauthenticated(message, "TOKEN_MISSING")
        role = self._role(token.strip())
        if role == Role.NONE:
            raise Unauthenticated("The server does not know this token.", "TOKEN_UNKNOWN")
        if role < (needed := ROLES.get(method, Role.ADMIN)):
            needs, has = needed.name.lower(), role.name.lower()
            message = f"This call needs the role {needs}, and the token has the role {has}."
            raise PermissionDenied(message, "ROLE_TOO_LOW")

    def _role(self, token: str) -> Role:
        if (now := time.monotonic()) >= self._due:
            self._due = now + RELOAD_SECONDS
            self._reload()
        given = _digest(token)
        matches = [role for digest, role in self._roles if hmac.compare_digest(digest, given)]
        return max(matches, default=Role.NONE)

    def _reload(self) -> None:
        """A bad line is skipped, so that it cannot undo a revocation on another."""
        try:
            self._roles, fault = self._read()
        except OSError as error:
            fault = f"Cannot read {self._path}, so its last tokens stay: {error.strerror}."
        if fault and fault != self._complaint:
            log.error("%s", fault)
        self._complaint = fault

    def _read(self) -> tuple[list[tuple[bytes, Role]], str]:
        """Return the good lines and what is wrong with the first bad one, which is not quoted."""
        roles, fault = [], ""
        text = self._path.read_text("utf-8-sig", errors="replace")
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if found := _LINE.fullmatch(line):
                roles.append((_digest(found[2]), Role[found[1].upper()]))
            elif line and not line.startswith("#"):
                fault = fault or (
                    f"Line {number} of {self._path} is not a role (predict, fit or admin) and then"
                    f" a token of at least {MIN_TOKEN_LENGTH} ASCII characters."
                )
        return roles, fault


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
