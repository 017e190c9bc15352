"""What every route for jobs does first: it finds those that the viewer may see, and reads their files."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import HTTPException, Request

from prony_common.errors import PronyError
from prony_results.dashboard.access import Access
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs import Entry

READERS = 2


class Shelf:
    """`fetch` brings back the files of a run's folder that are kept elsewhere."""

    def __init__(self, index: Index, access: Access, fetch: Callable[[Path], None]) -> None:
        self.index = index
        self.access = access
        self.readers = threading.Semaphore(READERS)
        self._fetch = fetch

    def scope_of(self, request: Request) -> str:
        scope = self.access.viewer(request).scope
        self.index.freshen()
        return scope

    def entry_of(self, id: str, scope: str) -> Entry:
        if entry := self.index.find(id, scope):
            return entry
        if damage := self.index.damage_to(id, scope):
            raise HTTPException(409, f"This job can no longer be read. {damage[0]}")
        raise HTTPException(404, "There is no such job. It may have been removed.")

    @contextmanager
    def reading(self, *whole: Entry) -> Iterator[None]:
        try:
            for entry in whole:
                if entry.folder:
                    self._fetch(entry.folder)
            yield
        except PronyError as error:
            raise HTTPException(409, self.index.without_root(str(error))) from None
        except (OSError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            cause = f"Its files are not as a run writes them: {error}."
            raise HTTPException(409, self.index.without_root(cause)) from None
