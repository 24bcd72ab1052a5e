from io import StringIO

from rich.console import Console

from lmgnn.report import console


def show(terminal):
    rich = Console(file=StringIO(), force_terminal=terminal, width=100)
    with console.ConsoleLog(rich).stage("embed") as watch:
        watch(0.25, "epoch 1")
        watch(0.5, "epoch 1")
    return rich.file.getvalue()


def test_a_log_gets_plain_lines_with_time_left(monkeypatch):
    monkeypatch.setattr(console, "LINE_INTERVAL", 0)
    assert "embed: 50%, 0:00:00 left, epoch 1\n" in show(terminal=False)
    assert "\x1b" not in show(terminal=False)


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in show(terminal=True)
