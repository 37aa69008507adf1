"""What stands behind every transport and the Pipeline: admission, teams, and the models by name."""
