"""The audit checks a cohort's values. It corrects an evident fault, and asks about any other."""
