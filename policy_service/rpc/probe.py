"""Whether a service is up."""

from policy_service.home import Home


def service_answers(home: Home) -> bool:
    """A socket file that nothing listens on was left by a service that died."""
    if not home.socket.is_socket():
        return False
    import socket

    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(home.socket))
        except (BlockingIOError, TimeoutError):
            return True  # It is busy.
        except OSError:
            return False
    return True
