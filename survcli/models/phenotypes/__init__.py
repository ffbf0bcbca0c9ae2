"""These models put each visit, given the visits before it, into one of a few clusters called phenotypes."""
