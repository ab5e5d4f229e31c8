# MOVED
from .core import Verdict as Verdict
