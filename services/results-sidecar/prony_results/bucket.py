"""The lasting copy of the results, in S3-compatible storage. The volume is then only where they arrive, and a cache.

A run has the same paths in the bucket as under results/. Its manifest is written last and deleted first, so whatever
has one is whole. These calls block, so they run in a thread.
"""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import msgspec
import structlog

from prony_common.errors import PronyError, UsageError
from prony_common.files import write_atomically
from prony_common.masking import mask
from prony_kube.controller import File
from prony_kube.store import (
    BUCKET_STATE,
    FILES,
    MANIFEST,
    NAME,
    STORE_FORMAT,
    UNREADABLE_MANIFEST,
    BucketState,
    Manifest,
    Store,
    UnreadableRun,
    last_passes,
    read_manifest,
)
from prony_kube.transfer import Arrival, Damaged

COPIED = "copied"
"""Beside a manifest: the time of the version of it that the bucket has."""
BULKY = (".jsonl", ".parquet")
CROWDED_SHARE = 0.8
IN_USE_S = 600
CHECK_S = 60


class BucketError(PronyError):
    pass


def _explained(error: Exception) -> BucketError:
    text = str(error)
    if "NoSuchBucket" in text:
        return BucketError("The results' bucket does not exist.", "Make it, or correct the chart's results.s3.url.")
    if re.search(r"40[13] (Unauthorized|Forbidden)", text):
        code = re.search(r"<Code>(\w+)<", text)
        cause = f"The results' bucket refuses the platform's key ({code[1] if code else 'it gave no reason'})."
        return BucketError(cause, "Correct the key in the Secret results.s3.secretName, or its rights.")
    if "error sending request" in text or "timed out" in text:
        return BucketError("The results' bucket does not answer.", "Check results.s3.endpoint, or try again later.")
    reason = getattr(error, "strerror", None) or mask(text.partition("\n")[0])[:300]
    return BucketError(f"The results' bucket cannot be used: {reason}.", "Try again later.")


def _stamp(folder: Path) -> bytes:
    return b"%d" % (folder / MANIFEST).stat().st_mtime_ns


def _is_copied(folder: Path) -> bool:
    try:
        return (folder / COPIED).read_bytes() == _stamp(folder)
    except FileNotFoundError:
        return False


class Bucket:
    def __init__(self, store: Store, url: str, cache_days: float) -> None:
        """`url` is s3://BUCKET or s3://BUCKET/PREFIX. The login, endpoint and region come from AWS's variables."""
        try:
            from obstore.store import S3Store
        except ImportError:
            raise UsageError("Results in a bucket need obstore.", "Install prony[s3].") from None
        self._objects = S3Store.from_url(
            url,
            client_options={"allow_http": True, "connect_timeout": "5s", "timeout": "10m"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )
        self._store = store
        self._cache_s = cache_days * 86400
        self._deleted = store.root / "deleted"
        self._fetched_at: dict[Path, float] = {}
        self._has_read_the_bucket = False
        self._checked_at = 0.0
        self._logged = ""
        self._damaged: set[str] = set()

    @contextmanager
    def _using(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            self._checked_at = 0
            raise _explained(error) from None

    def _upload(self, folder: Path, manifest: Manifest) -> None:
        stamp = _stamp(folder)
        if not (folder / COPIED).exists():  # otherwise only its manifest has changed
            for file in manifest.files:
                self._objects.put(
                    f"{manifest.place}/{FILES}/{file.path}", folder / FILES / file.path, max_concurrency=2
                )
        self._objects.put(f"{manifest.place}/{MANIFEST}", (folder / MANIFEST).read_bytes())
        write_atomically(folder / COPIED, stamp)

    def _upload_unless_deleted(self, folder: Path, manifest: Manifest) -> None:
        try:
            self._upload(folder, manifest)
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error):
                raise

    def _lacks_a_file(self, folder: Path, manifest: Manifest) -> bool:
        """Only the log names the run, because every tenant is told how the bucket is doing."""
        needed = [] if (folder / COPIED).exists() else manifest.files
        lost = next((file.path for file in needed if not os.access(folder / FILES / file.path, os.R_OK)), None)
        if lost and manifest.place not in self._damaged:
            self._damaged.add(manifest.place)
            said = "a stored run cannot be copied to the bucket, because a file of it is missing or cannot be read"
            structlog.get_logger().warning(said, place=manifest.place, file=lost)
        return bool(lost)

    def _download(self, manifest: Manifest, file: File) -> None:
        try:
            with closing(Arrival(self._store.files(manifest) / file.path, file.size, file.sha256)) as arrival:
                for chunk in self._objects.get(f"{manifest.place}/{FILES}/{file.path}"):
                    arrival.add(chunk)
                arrival.keep()
        except Damaged:
            raise BucketError(f"The bucket's copy of {file.path} is damaged.") from None

    def fetch(self, manifest: Manifest, below: Path | None = None) -> None:
        """Brings back the files that have left the volume: all, or those of one folder."""
        for file in manifest.files:
            path = self._store.files(manifest) / file.path
            if below in (None, path.parent) and path.suffix in BULKY:
                self._fetched_at[path] = time.time()
                if not path.exists():
                    with self._using():
                        self._download(manifest, file)

    def fetch_folder(self, folder: Path) -> None:
        """Of one run, somewhere in a stored benchmark."""
        place = folder.relative_to(self._store.root).parts[:4]
        if manifest := read_manifest(self._store.root.joinpath(*place)):
            self.fetch(manifest, folder)

    def _tombstone(self, place: str) -> Path:
        return self._deleted / place.replace("/", "_")  # no name has an underscore

    def forget(self, manifest: Manifest) -> None:
        """Call it before the run leaves the volume."""
        self._deleted.mkdir(exist_ok=True)
        self._tombstone(manifest.place).touch()

    def _delete(self, tombstone: Path) -> None:
        place = tombstone.name.replace("_", "/")
        paths = [each["path"] for page in self._objects.list(place) for each in page]
        for path in sorted(paths, key=lambda path: path != f"{place}/{MANIFEST}"):
            self._objects.delete(path)
        tombstone.unlink()

    def _restore(self, place: str) -> UnreadableRun | None:
        try:
            data = bytes(self._objects.get(f"{place}/{MANIFEST}").bytes())
            manifest = msgspec.json.decode(data, type=Manifest)
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error):
                raise
            return None  # it has been deleted there
        except msgspec.DecodeError:
            return UnreadableRun(place, UNREADABLE_MANIFEST)
        if manifest.place != place or manifest.format_version > STORE_FORMAT:
            return UnreadableRun(place, UNREADABLE_MANIFEST)
        for file in (file for file in manifest.files if not file.path.endswith(BULKY)):
            try:
                self._download(manifest, file)
            except BucketError as error:
                return UnreadableRun(place, error.cause, manifest)
            except FileNotFoundError:
                return UnreadableRun(place, f"The bucket lacks its {file.path}.", manifest)
        folder = self._store.folder(manifest)
        (folder / FILES).mkdir(parents=True, exist_ok=True)
        (folder / COPIED).touch()
        write_atomically(folder / MANIFEST, data)
        write_atomically(folder / COPIED, _stamp(folder))
        return None

    def _restore_each(self, places: Iterable[str]) -> list[UnreadableRun]:
        return [found for place in places if not self._tombstone(place).exists() and (found := self._restore(place))]

    def _restore_all(self) -> list[UnreadableRun]:
        """A new volume gets every run back, but for its bulky files."""
        present = {"/".join(folder.parts[-3:]) for folder in self._store.all_results() if (folder / MANIFEST).exists()}
        places = []
        for page in self._objects.list():
            for *parts, name in (each["path"].split("/") for each in page):
                place = "/".join(parts)
                is_manifest = name == MANIFEST and len(parts) == 3 and all(map(NAME.fullmatch, parts))
                if is_manifest and place not in present:
                    places.append(place)
        unreadable = self._restore_each(places)
        for each in unreadable:
            structlog.get_logger().warning("a run in the bucket is damaged", place=each.place, error=each.reason)
        return unreadable

    def _note(self, state: BucketState) -> None:
        if state != self._store.bucket_state():
            with suppress(OSError):
                write_atomically(self._store.root / BUCKET_STATE, msgspec.json.encode(state))

    def synchronize(self) -> None:
        waiting = [each for each in self._store.all_results() if (each / MANIFEST).exists() and not _is_copied(each)]
        before = self._store.bucket_state() or BucketState()
        state = BucketState(len(waiting), was_read=before.was_read, unreadable=before.unreadable)
        try:
            with self._using():
                for tombstone in self._deleted.glob("*"):
                    self._delete(tombstone)
                if not self._has_read_the_bucket:
                    state.unreadable = self._restore_all()
                    self._has_read_the_bucket = True
                if not state.was_read:  # benchmarks wait for this, and the uploads may take long
                    state.was_read = True
                    self._note(state)
                if time.time() - self._checked_at > CHECK_S:
                    next(iter(self._objects.list("none")), None)
                    state.unreadable = self._restore_each(each.place for each in state.unreadable)
                    self._checked_at = time.time()
                for folder in waiting:
                    manifest = read_manifest(folder)
                    if manifest and self._lacks_a_file(folder, manifest):
                        state.damaged += 1
                    elif manifest:
                        self._upload_unless_deleted(folder, manifest)
                    state.waiting -= _is_copied(folder) or not read_manifest(folder)
        except BucketError as error:
            state.trouble = str(error)
        if state.trouble not in ("", self._logged):
            structlog.get_logger().warning(state.trouble)
        self._logged = state.trouble
        self._note(state)

    def trim(self) -> None:
        """Bulky files that the bucket has leave the volume once they are old, or at once if it is crowded."""
        usage = shutil.disk_usage(self._store.root)
        limit_s = 0 if usage.used > CROWDED_SHARE * (usage.used + usage.free) else self._cache_s
        now = time.time()
        self._fetched_at = {path: at for path, at in list(self._fetched_at.items()) if now - at < IN_USE_S}
        for namespace in self._store.namespaces():
            manifests = self._store.of_namespace(namespace)
            baselines = last_passes(manifests)
            for manifest in (each for each in manifests if not each.pinned and each.run not in baselines):
                if not _is_copied(self._store.folder(manifest)):
                    continue
                for path in (self._store.files(manifest) / file.path for file in manifest.files):
                    with suppress(FileNotFoundError):
                        if (
                            path.suffix in BULKY
                            and path not in self._fetched_at
                            and now - path.stat().st_mtime >= limit_s
                        ):
                            path.unlink()
