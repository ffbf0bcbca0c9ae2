# Run here and now.
_target_: survcli.config.launcher.LauncherSettings
