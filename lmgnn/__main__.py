from lmgnn.cli import app

app(prog_name="lmgnn")
