# MOVED
from .script import copies_of as copies_of
