"""Mirroring finished runs into MLflow. Only this package imports MLflow."""
