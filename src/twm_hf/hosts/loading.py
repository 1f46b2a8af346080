"""Creating a local or a remote host from its name."""

from typing import Any

from .host import Host
from .remote import RemoteHost, is_server_url


def load_host(
    name: str, local_options: dict[str, Any], remote_options: dict[str, Any] | None = None
) -> Host | RemoteHost:
    """Create the host that `name` refers to.

    Args:
        name: A server's URL, a Hub name or a directory.
        local_options: Arguments for `Host.from_pretrained`. They are ignored for a URL.
        remote_options: Arguments for `RemoteHost`.

    Returns:
        A `RemoteHost` for a URL, and otherwise a `Host`.

    Raises:
        ValueError: There are `remote_options`, and `name` is not a URL.
    """
    if is_server_url(name):
        return RemoteHost(name, **(remote_options or {}))
    if remote_options:
        raise ValueError(f"--host-model and --max-images require a server URL as --host, got {name!r}.")
    return Host.from_pretrained(name, **local_options)
