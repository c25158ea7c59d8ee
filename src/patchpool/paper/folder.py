"""The output folder: finished steps, kept so that a run can resume, and the files made of them."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from patchpool import progress
from patchpool.errors import DataError
from patchpool.files import PathLike, check_writable, replacing, write_text

Record = dict[str, Any]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_json(value: Any) -> bytes:
    """Encode plain values for people to read."""
    return (json.dumps(value, indent=2) + "\n").encode()


class Folder:
    """Replaces only the outputs that it wrote itself, and that nobody has edited since."""

    def __init__(self, path: PathLike, outputs: Iterable[str]) -> None:
        self.path = Path(path)
        self._runs = self.path / "runs"
        self._written = self._runs / "written"  # An empty file, named by digest, for each output.
        for name in outputs:
            self._check_own(name)
        try:
            self._written.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot write in the folder {self.path}: {error.strerror}") from error
        check_writable(self.path / "table1.json")

    def _check_own(self, name: str) -> None:
        target = self.path / name
        with suppress(OSError):
            if not target.exists() or (
                target.is_file() and (self._written / _digest(target.read_bytes())).exists()
            ):
                return
        raise DataError(
            f"{target} is in the way: it was not written by this command, or was edited since. "
            "Move it, or choose another folder"
        )

    def publish(self, name: str, content: bytes) -> None:
        """Write one of the outputs."""
        self._check_own(name)
        write_text(self._written / _digest(content), "")
        with replacing(self.path / name) as draft:
            draft.write_bytes(content)

    def step(self, name: str, key: str, work: Callable[[Path], Record]) -> Record:
        """Return what `work` returns, calling it unless it has finished before under `key`.

        `key` holds everything that decides the result. `work` is given a path at which it may
        save a model; the record then names it as "model", relative to the folder.
        """
        stem = f"{name}-{_digest(key.encode())[:16]}"
        record_path, model_path = self._runs / f"{stem}.json", self._runs / f"{stem}.safetensors"

        def checksum(record: Record) -> str:
            model = model_path.read_bytes() if "model" in record else b""
            return _digest(as_json(record) + model)

        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(record_path.read_bytes())
            if saved["checksum"] == checksum(saved["record"]):
                progress.note(f"Keeping {name} from an earlier run.")
                return saved["record"]
        record = work(model_path)
        if model_path.exists():
            record["model"] = model_path.relative_to(self.path).as_posix()
        write_text(record_path, as_json({"record": record, "checksum": checksum(record)}).decode())
        return record
