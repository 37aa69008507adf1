"""The clients' plumbing: channels, replicas, retries and streams."""
