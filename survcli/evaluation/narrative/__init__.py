"""The wording of findings and methods: functions from computed values to text, which is empty if none is due."""
