"""From trained weights to a bundle: the same model, with some modules replaced by their fast forms."""
