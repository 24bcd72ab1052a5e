from io import StringIO

from rich.console import Console

from lmgnn.results import display


def show(terminal):
    console = Console(file=StringIO(), force_terminal=terminal, width=100)
    with display.Display(console).stage("embed") as watch:
        watch(0.25, "epoch 1")
        watch(0.5, "epoch 1")
    return console.file.getvalue()


def test_a_log_gets_plain_lines_with_time_left(monkeypatch):
    monkeypatch.setattr(display, "LINE_INTERVAL", 0)
    assert "embed: 50%, 0:00:00 left, epoch 1\n" in show(terminal=False)
    assert "\x1b" not in show(terminal=False)


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in show(terminal=True)
