# MOVED
from .core import Clock as Clock
