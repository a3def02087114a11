"""A handler's arguments as JSON, and back."""

from actors.arguments.annotations import innermost, signature_of
from actors.arguments.body import LARGEST, Payload, check_limits, parse
from actors.arguments.signature import Signature, encode

__all__ = ["LARGEST", "Payload", "Signature", "check_limits", "encode", "innermost", "parse", "signature_of"]
