# Run here and now.
_target_: survcli.runs.launcher.Launcher
