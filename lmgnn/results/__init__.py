"""What the user sees: progress and the run folder."""
