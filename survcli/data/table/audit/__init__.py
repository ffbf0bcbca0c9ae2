"""Step 3: checks on what the values of a cohort show. An evident fault is corrected, and any other is a question."""
