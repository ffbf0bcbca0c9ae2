"""A table is read into a frame, its schema is inferred, and its cohort is audited. A `Reader` applies that schema."""
