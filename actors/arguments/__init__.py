"""A handler's arguments as JSON, and back. Only `body` and `signature` are imported before they are needed."""

from actors.arguments.body import LARGEST, Payload, check_limits, parse
from actors.arguments.signature import Signature, encode, innermost, signature_of

__all__ = ["LARGEST", "Payload", "Signature", "check_limits", "encode", "innermost", "parse", "signature_of"]
