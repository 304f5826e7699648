"""Threads for work that may wait on a server."""

from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Literal


class Pool(ThreadPoolExecutor):
    """After Ctrl-C it does not wait for its threads, which a stalled server may hold."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> Literal[False]:
        is_interrupted = isinstance(error, KeyboardInterrupt)
        self.shutdown(wait=not is_interrupted, cancel_futures=is_interrupted)
        return False
