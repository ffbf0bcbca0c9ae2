"""A table goes through four steps: `read` a frame, `infer` its schema, `audit` the cohort, `apply` the schema."""
