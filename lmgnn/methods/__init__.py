"""What a phase trains towards: pseudo-labels and their deconvolution."""
