"""When the slots of a loop or a stored schedule fall, and which of them runs next."""
