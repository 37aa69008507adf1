"""The clients' plumbing: channels, replicas, retries and streams. No server imports it."""
