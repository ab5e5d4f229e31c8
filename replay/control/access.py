from ..transport.sockets import is_loopback as is_loopback  # MOVED
