"""The web page, and the work that it asks of the server. `transport.http` has its routes."""
