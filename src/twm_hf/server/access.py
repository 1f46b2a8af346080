"""The allowlist of directories and hosts that requests may name."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from ..media.subtitles import list_subtitle_files
from ..storage.file_discovery import resolve_unicode_path
from .path_encoding import decode_path

_DEFAULT_PORTS = {"http": 80, "https": 443}
# The limit on Windows, which is above that of other systems. Resolving a path takes quadratic time in its length.
_MAX_PATH_CHARACTERS = 32_767
_MAX_QUOTED_CHARACTERS = 200


class NotAllowedError(PermissionError):
    """A request names a file or a host that is not in the allowlist."""


class Access:
    """An allowlist. By default it denies every file and every host.

    Args:
        folders: The directories whose files may be read, at any depth.
        hosts: The hosts that videos may be downloaded from. "NAME" allows the default ports of HTTP and HTTPS, and
            "NAME:PORT" allows one port.

    Attributes:
        directories: The allowed directories, with symbolic links resolved.
        roots: Those, and the same directories with links unresolved. On Windows, resolving replaces a mapped drive
            with its UNC path, and requests may use either.

    Raises:
        NotADirectoryError: An entry of `folders` is not a directory.
        ValueError: An entry of `hosts` is not a host name with an optional port.
    """

    def __init__(self, folders: Iterable[str | os.PathLike[str]] = (), hosts: Iterable[str] = ()) -> None:
        directories = [resolve_unicode_path(Path(name).expanduser()) for name in folders]
        self.directories = [directory.resolve() for directory in directories]
        self.roots = [*self.directories, *(directory.absolute() for directory in directories)]
        for directory in self.directories:
            if not directory.is_dir():
                raise NotADirectoryError(f"Cannot allow {directory}: it is not a directory.")
        self._hosts = set(map(_parse_host_and_port, hosts))

    def is_allowed(self, path: Path) -> bool:
        """Return whether `path` is inside an allowed directory, once its symbolic links are resolved."""
        real_path = Path(os.path.realpath(path))
        return any(real_path.is_relative_to(directory) for directory in self.directories)

    def resolve_path(self, name: str | Path) -> Path:
        """Check a path, and return it as the file system spells it.

        Args:
            name: In any Unicode normalization form, or as `encode_path` writes it. A relative path starts at the first
                allowed directory that has it.

        Returns:
            The absolute path, which may not exist.

        Raises:
            NotAllowedError: The path leads outside the allowed directories.
        """
        name = str(name)
        if len(name) <= _MAX_PATH_CHARACTERS:
            spellings = dict.fromkeys((name, decode_path(name)))
            paths = [path for spelling in spellings for path in self._list_allowed_paths(spelling)]
            if paths:
                return next(filter(os.path.exists, paths), paths[0])
        raise NotAllowedError(
            f"{name[:_MAX_QUOTED_CHARACTERS]!r} is outside the allowed folders. --allow-folder adds one."
        )

    def resolve_video_path(self, name: str | Path) -> Path:
        """Check the path of a video, and those of the subtitle files that would be read with it.

        Args:
            name: As for `resolve_path`.

        Returns:
            The absolute path, whose parent is a real path inside an allowed directory.

        Raises:
            NotAllowedError: The video or one of its subtitle files is outside the allowed directories.
        """
        path = self.resolve_path(name)
        # A link to a video keeps its own name, by which subtitle files are found, unless its directory is not allowed.
        path = Path(os.path.realpath(path.parent), path.name) if self.is_allowed(path.parent) else path.resolve()
        if path.is_file():
            for subtitle_path in list_subtitle_files(path):
                self.resolve_path(subtitle_path)
        return path

    def check_url(self, url: str) -> None:
        """Raise `NotAllowedError` unless `url` is an HTTP or HTTPS URL on an allowed host and port."""
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS:
            raise NotAllowedError(f"The URL scheme must be http or https, got {parts.scheme!r}.")
        # URL parsers disagree on whether a backslash ends the host.
        if "\\" in parts.netloc:
            raise NotAllowedError("The host of a URL cannot contain a backslash.")
        default_port = _DEFAULT_PORTS[parts.scheme]
        port = default_port if parts.port is None else parts.port
        is_port_listed = (parts.hostname, port) in self._hosts
        is_default_port_allowed = port == default_port and (parts.hostname, None) in self._hosts
        if not (is_port_listed or is_default_port_allowed):
            host = parts.netloc.rpartition("@")[2]
            raise NotAllowedError(f"The host {host[:_MAX_QUOTED_CHARACTERS]!r} is not allowed. --allow-host adds one.")

    def _list_allowed_paths(self, name: str) -> list[Path]:
        """Resolve `name` against each allowed directory, and return the results that are allowed."""
        path = Path(os.path.expanduser(name))
        # Merely resolving a network path makes Windows contact its host.
        if not is_on_allowed_drive(path, self.roots):
            return []
        allowed_paths = []
        for directory in self.directories:
            try:
                candidate = resolve_unicode_path(directory / path)
            except ValueError:
                # The message lists file names, which must stay private outside the allowed directories.
                if self.is_allowed(directory / path):
                    raise
                continue
            if self.is_allowed(candidate):
                allowed_paths.append(candidate)
        return allowed_paths


def is_on_allowed_drive(path: PurePath, roots: Iterable[PurePath]) -> bool:
    """Return whether `path` has no drive, or the drive or UNC share of one of `roots`."""
    return not path.drive or any(path.drive.lower() == root.drive.lower() for root in roots)


def _parse_host_and_port(host: str) -> tuple[str, int | None]:
    """Split "NAME" or "NAME:PORT" into the lower-case IDNA name and the port, if any."""
    parts = urlsplit(f"//{host}")
    if not parts.hostname or parts.netloc != host or "@" in host or "*" in host:
        # Anything before an "@" may be a password.
        raise ValueError(
            f"Invalid allowed host {host.rpartition('@')[2]!r}. Name it in full, without a scheme, credentials or "
            "wildcards, like videos.example.org or 10.0.0.5:8080."
        )
    return parts.hostname.encode("idna").decode(), parts.port
