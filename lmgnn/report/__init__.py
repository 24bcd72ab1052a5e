"""What a user sees of a run: progress on the console, and report.html."""
