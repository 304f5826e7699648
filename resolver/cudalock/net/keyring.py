"""Asking the `keyring` program for a login, as pip and uv do with `--keyring-provider`."""

import os
import subprocess
from urllib.parse import urlsplit

from cudalock.errors import NoAnswer

TIME_LIMIT = 300
"""In seconds. A cloud's backend may wait for its user to sign in with a browser."""


def from_keyring(url: str, name: str) -> tuple[str, str] | None:
    """For a public URL, or else for its server. Without `name`, that is asked for too.

    None if there is no such login, or no such program. Raises `NoAnswer`.
    """
    if name.startswith("-"):  # It would be read as an option.
        return None
    parts = urlsplit(url)
    # pip asks about an index with a slash at its end, and uv has stored http's with the scheme.
    services = [url.rstrip("/"), f"{url.rstrip('/')}/", parts.netloc]
    for service in services + [f"http://{parts.netloc}"] * (parts.scheme == "http"):
        try:
            done = subprocess.run(
                ["keyring", "get", service, *([name] if name else ["--mode", "creds"])],
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if name else subprocess.DEVNULL,  # Before 25.2 it knows no --mode.
                encoding="utf-8",
                errors="replace",
                timeout=TIME_LIMIT,
                check=False,
            )
        except FileNotFoundError:
            return None
        except subprocess.TimeoutExpired as error:
            raise NoAnswer(f"keyring gave no login for {service} in {TIME_LIMIT} s") from error
        lines = [*[name] * bool(name), *done.stdout.splitlines()]
        if not done.returncode and lines[1:]:
            return lines[0], lines[1]
    return None
