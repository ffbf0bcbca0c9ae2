"""Users' tables, in four steps: `read` a typed frame, `infer` its schema, `audit` the cohort, `apply` the schema."""
