"""report.html: one page about a run, with nothing to fetch and no script."""
