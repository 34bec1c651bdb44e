"""A paho client for an `[mqtt]` table."""

import ssl

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from fieldear.api.errors import FieldearError
from fieldear.config import MqttConfig


def make_client(config: MqttConfig, client_id: str, *, lasting: bool = False) -> Client:
    """Not yet connected. Secrets and certificates are read now, so renewed ones take effect.

    `lasting` keeps a 3.1.1 session between connections; MQTT 5 asks for that as it connects.
    """
    protocol = MQTTv5 if config.protocol == "5" else MQTTv311
    clean = None if protocol == MQTTv5 else not lasting
    client = Client(CallbackAPIVersion.VERSION2, client_id, clean, protocol=protocol)
    password = config.read_password()
    if config.username:
        client.username_pw_set(config.username, password)
    elif password is not None:
        raise FieldearError("mqtt: a password needs a username")
    if config.uses_tls:
        client.tls_set_context(_tls_context(config))
    return client


def refusal_hint(reason: object) -> str:
    mend = '; for a broker without MQTT 5, set protocol = "3.1.1"' * ("protocol" in str(reason))
    return f"the broker refused the connection: {reason}{mend}"


def _tls_context(config: MqttConfig) -> ssl.SSLContext:
    file = config.ca_file
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        # Python 3.13 would refuse the home-made authorities that 3.11 accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if file := config.cert_file:
            context.load_cert_chain(file, config.key_file, password="")
    except OSError as error:
        raise FieldearError(f"mqtt: cannot load {file} or its key: {error.strerror}") from None
    return context
