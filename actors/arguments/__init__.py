"""Encodes a handler's arguments as JSON, and decodes them by its annotations."""

from actors.arguments.annotations import innermost, signature_of
from actors.arguments.body import LARGEST, Payload, check_limits, parse
from actors.arguments.signature import Signature, encode

__all__ = ["LARGEST", "Payload", "Signature", "check_limits", "encode", "innermost", "parse", "signature_of"]
