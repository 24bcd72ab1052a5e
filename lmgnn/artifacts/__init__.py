"""What a run stores: its checkpoint, its folder and its saved model."""
