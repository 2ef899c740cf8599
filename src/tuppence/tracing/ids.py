"""Ids from our own generator. The shared one repeats in an app that seeds it, and repeats go uncharged."""

import os
import random

_generator = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_generator.seed)


def new_id(bits: int = 64) -> int:
    return _generator.getrandbits(bits) or 1
