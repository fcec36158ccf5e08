"""The check that a node has the launch's code and sees its storage, and not a private folder of the same name."""

import re
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness.background import at_exit
from harness.data.store import FILE
from harness.errors import HarnessError
from harness.files import Location, files_in, remove_files, write_text
from harness.fingerprints import code_fingerprint

FOLDER = ".launch"
REMEDY = "Use a folder that every node has mounted at the same path, or an s3:// address."


@dataclass
class Access:
    output: Location
    stores: list[Location] = field(default_factory=list)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    code: str = field(default_factory=code_fingerprint)

    def require(self) -> None:
        """To be called on the node."""
        node = f"The node {socket.gethostname()}"
        if code_fingerprint() != self.code:
            raise HarnessError(
                f"{node} has other training code than this launch. Install the same harness on every node, or send "
                "this one along with `ray job submit --working-dir .`"
            )
        if not (self.output / FOLDER / self.token).is_file():
            raise HarnessError(f"{node} cannot see the output, {self.output}. {REMEDY}")
        for store in self.stores:
            if not (store / FILE).is_file():
                raise HarnessError(f"{node} cannot see the store {store}. {REMEDY}")
        try:
            write_text(self.output / FOLDER / f"{self.token}.{socket.gethostname()}", "")
        except OSError as error:
            raise HarnessError(f"{node} cannot write to {self.output}: {error.strerror}.") from None


@contextmanager
def offering(output: Location) -> Iterator[Access]:
    """Leave a token in the output for the nodes to find. The caller must be its only writer."""
    access = Access(output)
    _remove_tokens(output / FOLDER)
    with at_exit(lambda: _remove_tokens(output / FOLDER)):
        write_text(output / FOLDER / access.token, "")
        yield access


def _remove_tokens(folder: Location) -> None:
    """Remove what launches and their nodes wrote in the folder, and nothing else."""
    remove_files(folder, [name for name in files_in(folder) if re.fullmatch(r"[0-9a-f]{32}(\.[^/]+)?", name)])
