# MOVED
from .access import allowing_any_page as allowing_any_page
