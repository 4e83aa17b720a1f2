"""Throw-away certificates and users for a secured test broker."""

import secrets

import trustme
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from tests.support import tokens


class Credentials:
    """An authority, the broker's and a client's certificate, and SASL users with one password."""

    USERS = ("detector", "reader", "nobody")
    CLIENT_PRINCIPAL = "detector"

    def __init__(self, folder):
        self.password = secrets.token_hex(12)
        self.ca_file = folder / "ca.pem"
        self.cert_file = folder / "client.pem"
        self.key_file = folder / "client.key"
        self._broker_file = folder / "broker.pem"

        self.signing_key = rsa.generate_private_key(65537, 2048)
        """Of the tokens that the broker accepts."""
        self._key_set_file = folder / "keys.json"
        self._key_set_file.write_text(tokens.key_set(self.signing_key))

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        client = authority.issue_cert("client.test", common_name=self.CLIENT_PRINCIPAL)
        client.cert_chain_pems[0].write_to_path(self.cert_file)
        client.private_key_pem.write_to_path(self.key_file)
        broker = authority.issue_cert("127.0.0.1")
        chain = broker.cert_chain_pems[0].bytes()
        self._broker_file.write_bytes(pkcs8(broker.private_key_pem.bytes()) + chain)

    def format_arguments(self):
        return [
            f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={self.password}]"
            for user in self.USERS
            for bits in (256, 512)
        ]

    def java_options(self):
        return [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._key_set_file.as_uri()}"]

    def broker_properties(self):
        modules = "org.apache.kafka.common.security"
        users = " ".join(f'user_{user}="{self.password}"' for user in self.USERS)
        scram = f"{modules}.scram.ScramLoginModule required;"
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._broker_file,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": self._key_set_file.as_uri(),
            "sasl.oauthbearer.expected.audience": tokens.AUDIENCE,
            "sasl.oauthbearer.expected.issuer": tokens.ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class": (
                f"{modules}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f"{modules}.oauthbearer.OAuthBearerLoginModule required;"
            ),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f"{modules}.plain.PlainLoginModule required {users};"
            ),
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        }


def pkcs8(key, password=None):
    """A PEM key in the one form that Kafka reads, encrypted if there is a password."""
    encryption = BestAvailableEncryption(password.encode()) if password else NoEncryption()
    return load_pem_private_key(key, None).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, encryption
    )
