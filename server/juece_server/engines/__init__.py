"""Engines keep snapshots under handles, and run plans. `interface` says how."""
