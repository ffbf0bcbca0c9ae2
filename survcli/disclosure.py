"""The rule of five: whatever may leave the machine describes no group of fewer than five patients."""

FEWEST_SHOWN = 5  # patients; to describe fewer, beside what they have in common, is to give a patient's row
