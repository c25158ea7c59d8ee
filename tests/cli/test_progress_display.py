import io
import sys

from patchpool.cli import listeners


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_occasional_lines_with_the_time_left(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(listeners.time, "monotonic", lambda: now)
    with listeners.choose_listener(bars=True).task("Encoding", 100) as advance:
        for _ in range(25):
            now += 1
            advance(1)
    assert capsys.readouterr().err.splitlines() == [
        "Encoding: 10%, about 0:01:30 left",
        "Encoding: 20%, about 0:01:20 left",
    ]


def test_a_terminal_gets_nested_bars_and_its_cursor_back(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    listener = listeners.choose_listener(bars=True)
    with listener.task("Outer", 2), listener.task("Inner", 4) as advance:
        advance(1)
        listener.note("[/red]\x07")
    drawn = terminal.getvalue()
    assert "Outer" in drawn and "Inner" in drawn and "[/red]\\x07" in drawn
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")
