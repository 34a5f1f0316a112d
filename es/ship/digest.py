"""The digest by which caches and a ship folder know a policy. es_cc takes it for every source."""

import hashlib

# Raise it when the same policy would give other objects, so that caches forget the old ones.
_BEHAVIOUR_VERSION = 2


def policy_digest(text: bytes, all_levels: bool) -> str:
    return hashlib.sha256(f"{_BEHAVIOUR_VERSION} {all_levels}\n".encode() + text).hexdigest()
