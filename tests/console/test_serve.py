import os
import pty
import re

from tests.cli.commandline import started


def test_serve_tells_a_terminal_where_the_console_and_the_token_are(tmp_path):
    ours, theirs = pty.openpty()
    with os.fdopen(ours) as terminal, started("serve", "--port", "0", cwd=tmp_path, stderr=theirs):
        os.close(theirs)
        where = next(line for line in terminal if "console" in line)
        how = next(terminal)
    assert re.fullmatch(r"The console is at http://127\.0\.0\.1:\d+", where.strip())
    assert (tmp_path / how.split()[-1]).read_text().strip()
