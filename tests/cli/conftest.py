import io
import sys

import pytest

from idealmax.cli import main


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run the command in an empty folder. Gives its output, or its one line of error if `status` is not 0."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(line, stdin="", status=0):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        got = main(line.split())
        out, err = capsys.readouterr()
        assert got == status, err
        assert err.count("\n") == (1 if status else 0)
        return err if status else out

    return run
