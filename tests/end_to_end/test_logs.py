"""What a server's log tells its operator."""

import logging

import psutil
import pytest
from support.served import Served

from tallfit_service import logs


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n", "\u2028"])
def test_a_users_text_cannot_forge_a_line(ending):
    record = logging.makeLogRecord({"msg": f"No column x{ending}ERROR forged"})
    assert logs._TextFormatter().format(record).splitlines()[1:] == ["    ERROR forged"]


def test_a_process_that_cannot_be_replaced_says_why(tmp_path, eventually):
    (tokens := tmp_path / "tokens").write_text(f"admin {'x' * 16}\n")
    with Served(tmp_path, processes=1, tokens_file=tokens) as server:
        tokens.unlink()
        (child,) = psutil.Process(server.process.pid).children()
        child.kill()
        eventually(lambda: "did not start. Bad setting tokens_file" in server.log())
