"""TLS and API keys, which can be read again while the server runs."""

import hashlib
import logging
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from juece.errors import UnauthenticatedError
from juece.wire.targets import is_loopback
from juece_server import metrics
from juece_server.model.errors import LoadError
from juece_server.service.config import Config
from juece_server.service.teams import Caller, Team, read_keys, scope_of, scopes_of

log = logging.getLogger(__name__)


class Tls(NamedTuple):
    http: ssl.SSLContext
    grpc: grpc.ServerCertificateConfiguration


class Security:
    def __init__(
        self,
        cert: Path | None,
        key: Path | None,
        client_ca: Path | None,  # with it, clients need a certificate
        keys: Iterable[str],
        key_file: Path | None,
        config: Config,
    ) -> None:
        if bool(cert) != bool(key) or (client_ca and not cert):
            raise LoadError("TLS needs both `tls_cert` and `tls_key`")
        self.cert, self._key, self.client_ca = cert, key, client_ca
        self._given, self._key_file = scopes_of(keys), key_file
        self.needs_key = bool(self._given or key_file)  # even once the file has been emptied
        self.admit(config)
        self.tls: Tls | None = None
        self._read_keys()
        if key_file and not self._listed:
            raise LoadError(f"{key_file} holds no API key")
        self._read_tls()

    def check(self, host: str, insecure: bool) -> None:
        if not (is_loopback(host) or insecure or (self.cert and (self.needs_key or self.client_ca))):
            raise LoadError(
                f"serving on {host} needs TLS (`tls_cert`, `tls_key`) and credentials (`api_key_file` or "
                "`tls_client_ca`), or else `insecure`"
            )

    def reload(self) -> None:
        """Each part by itself, so that a bad certificate keeps no removed key alive."""
        for what, wanted, read in (
            ("keys", self._key_file, self._read_keys),
            ("certificates", self.cert, self._read_tls),
        ):
            if wanted:
                metrics.CREDENTIAL_RELOADS.labels(_attempt(what, read)).inc()

    def admit(self, config: Config) -> None:
        self._teams = config.teams
        self.needs_key |= config.needs_key

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if not self.tls:
            return None
        return grpc.dynamic_ssl_server_credentials(self.tls.grpc, self._for_handshake, bool(self.client_ca))

    def identify(self, caller: Caller, authorization: str | None, certificate: bytes) -> Caller:
        caller.scope = self._scope(authorization, certificate)
        caller.team = self._teams.get(caller.scope, Team())
        return caller

    def _scope(self, authorization: str | None, certificate: bytes) -> str:
        """Check a call's key, and name the callers that it may share cached prefixes with."""
        if not self.needs_key:
            return hashlib.sha256(certificate).hexdigest() if certificate else ""
        if not authorization:
            raise UnauthenticatedError("this server needs an API key")
        scheme, _, key = authorization.partition(" ")
        # Comparing hashes, the time taken says nothing about a key.
        if scheme.lower() != "bearer" or not self.is_valid(scope := scope_of(key.strip())):
            raise UnauthenticatedError("the API key is wrong")
        return scope

    def is_valid(self, scope: str) -> bool:
        return not self.needs_key or any(scope in one for one in (self._listed, self._given, self._teams))

    def _read_keys(self) -> None:
        self._listed = scopes_of(read_keys(self._key_file) if self._key_file else ())

    def _read_tls(self) -> None:
        if not self.cert or not self._key:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:  # gRPC would fail without naming the cause
            context.load_cert_chain(self.cert, self._key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            _check_key_type(chain := self.cert.read_bytes())
        except (OSError, ValueError) as error:
            raise LoadError(
                f"the TLS files are not PEM certificates and their unencrypted key: {error}"
            ) from error
        pair, authority = (
            (self._key.read_bytes(), chain),
            self.client_ca.read_bytes() if self.client_ca else None,
        )
        self.tls = Tls(context, grpc.ssl_server_certificate_configuration([pair], authority))
        self._unannounced = [self.tls.grpc]

    def _for_handshake(self) -> Any:
        """A new configuration, or None. gRPC would rebuild its context for each connection otherwise."""
        return self._unannounced.pop() if self._unannounced else None


def _attempt(what: str, read: Callable[[], None]) -> str:
    try:
        read()
    except (LoadError, OSError) as error:
        log.error(f"the {what} could not be read; keeping the old ones", extra={"cause": str(error)})
        return "failed"
    log.info(f"reloaded the {what}")
    return "done"


def _check_key_type(chain: bytes) -> None:
    """With some other keys gRPC starts, but then no handshake succeeds."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import PublicKeyAlgorithmOID

    leaf = x509.load_pem_x509_certificate(chain)
    match leaf.public_key_algorithm_oid:
        case PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5:
            return
        case PublicKeyAlgorithmOID.EC_PUBLIC_KEY:
            if isinstance(getattr(leaf.public_key(), "curve", None), ec.SECP256R1 | ec.SECP384R1):
                return
    raise LoadError(
        "gRPC cannot use the key of `tls_cert`. It must be RSA, or ECDSA on P-256 or P-384; "
        "Ed25519, RSA-PSS and other curves do not work"
    )
