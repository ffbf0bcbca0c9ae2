"""From a file as people save it to a cohort."""
