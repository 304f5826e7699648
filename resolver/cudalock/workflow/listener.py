"""What a command tells its caller while it works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Listener:
    """This one ignores everything. The terminal's prints it."""

    def status(self, text: str) -> None:
        """Hears what is being done."""

    def note(self, text: str) -> None:
        """Hears of something that was assumed or chosen."""

    def warn(self, text: str) -> None:
        """Hears of something that had no effect, or was lost."""

    def announce(self, error: str) -> None:
        """Hears the message of an error whose causes and fixes are still being looked for."""

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        """Marks slow work, and yields a function that hears each of its steps."""
        yield self.status
