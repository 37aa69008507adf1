"""TLS and API keys."""

import hashlib
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import grpc

from juece._client.connection import is_loopback
from juece.errors import UnauthenticatedError
from juece_server.model.errors import LoadError


@dataclass(frozen=True)
class Security:
    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None  # with it, clients need a certificate
    key_hashes: frozenset[str] = frozenset()

    def check(self, host: str, insecure: bool) -> None:
        if bool(self.cert) != bool(self.key) or (self.client_ca and not self.cert):
            raise LoadError("TLS needs both `tls_cert` and `tls_key`")
        if not (is_loopback(host) or insecure or (self.cert and (self.key_hashes or self.client_ca))):
            raise LoadError(
                f"serving on {host} needs TLS (`tls_cert`, `tls_key`) and credentials (`api_key_file` or "
                "`tls_client_ca`), or else `insecure`"
            )
        self.ssl_context()  # gRPC would fail without naming the cause

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise LoadError(
                f"the TLS files are not PEM certificates and their unencrypted key: {error}"
            ) from error
        return context

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if not self.cert or not self.key:
            return None
        authority = self.client_ca.read_bytes() if self.client_ca else None
        return grpc.ssl_server_credentials(
            [(self.key.read_bytes(), self.cert.read_bytes())], authority, bool(authority)
        )

    def scope(self, authorization: str | None, certificate: bytes = b"") -> str:
        """Check a call's key, and name the callers that it may share cached prefixes with."""
        if not self.key_hashes:
            return hashlib.sha256(certificate).hexdigest() if certificate else ""
        if not authorization:
            raise UnauthenticatedError("this server needs an API key")
        scheme, _, key = authorization.partition(" ")
        # Comparing hashes, the time taken says nothing about a key.
        if scheme.lower() != "bearer" or (scope := _hash(key.strip())) not in self.key_hashes:
            raise UnauthenticatedError("the API key is wrong")
        return scope


def hash_keys(keys: Iterable[str], file: Path | None) -> frozenset[str]:
    """The file holds a key on each line. Empty lines and those that start with # are skipped."""
    lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines()) if file else ()
    listed = [line for line in lines if line and not line.startswith("#")]
    if file and not listed:
        raise LoadError(f"{file} holds no API key")
    listed += map(str.strip, keys)
    if not all(key and key.isascii() and key.isprintable() for key in listed):
        raise LoadError("an API key must be printable ASCII, and not empty; save a file of keys as UTF-8")
    return frozenset(map(_hash, listed))


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
