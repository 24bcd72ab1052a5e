"""From columns of labels to classes or numbers, with the checks on them."""
