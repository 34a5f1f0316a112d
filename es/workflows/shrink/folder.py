"""The output folder of es_shrink, and whether a run in it starts, resumes or refreshes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from es.errors import InputError
from es.files import locked, make_output_folder, make_private_folder, write_atomically
from es.ownership import in_the_way, require_own
from es.policy.file import read_policy, write_policy
from es.policy.policy import Policy
from es.recording.proof import ProvenBuild
from es.recording.recording import INDEX_FILE
from es.recording.scope import is_same_artifact
from es.report.page import REPORT_FILE
from es.runs.directory import (
    CHECKPOINT_FILE,
    CORPUS_PATH_FILE,
    METRICS_FILE,
    require_own_run,
    stored_identity,
)
from es.runs.reproducers import FAILURES_FOLDER
from es.search.run import POLICY_FILE
from es.ship.configuration import CONFIGURATIONS_FOLDER
from es.ship.launcher.guarded import CHECKS_FOLDER
from es.ship.ownership import require_own_ship
from es.workflows.shrink.deliveries import deliveries

_SHIP = "ship"
_OWN_NAMES = {
    _SHIP,
    CHECKS_FOLDER,
    CONFIGURATIONS_FOLDER,
    POLICY_FILE,
    REPORT_FILE,
    CHECKPOINT_FILE,
    METRICS_FILE,
    FAILURES_FOLDER,
}
_ELSEWHERE = "Choose another --output_path."


@dataclass(frozen=True)
class ShrinkFolder:
    """The files in --output_path. Of these, only policy.json and ship/ are worth committing."""

    path: Path

    @property
    def recording(self) -> Path:
        return self.path.absolute() / ".recording"

    @property
    def policy(self) -> Path:
        return self.path / POLICY_FILE

    @property
    def ship(self) -> Path:
        return self.path / _SHIP

    @property
    def checks(self) -> Path:
        """What es_cc knows of the build, for a policy that ship/ cannot carry."""
        return self.path / CHECKS_FOLDER

    @property
    def has_checks(self) -> bool:
        return (self.checks / "result.sh").is_file() and (self.checks / "links.sh").is_file()

    def artifact(self, name: str) -> Path:
        return self.path / (f"artifact/{name}" if Path(name).parts[0] in _OWN_NAMES else name)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._require_own_files()
        make_output_folder(self.recording)
        make_private_folder(self.recording)
        try:
            lock = locked(self.recording / "lock", wait=False)
        except BlockingIOError:
            raise InputError(f"Another run is using {self.path}.", _ELSEWHERE) from None
        with lock:
            (self.recording / ".gitignore").write_text("*\n")
            self._restore_policy()
            try:
                yield
            finally:
                self._restore_policy()

    def earlier_result(self, proof: ProvenBuild, is_replaced: bool = False) -> Policy | None:
        """Also refuses a folder in which something else would be overwritten."""
        copies = self._copies(proof)
        for copy, original in copies.items():
            if copy.is_dir():
                cause = f"{copy} is a folder, and the artifact would go there."
                raise InputError(cause, _ELSEWHERE)
            if any(os.path.realpath(copy) == place for place in proof.link.recording.places) or (
                copy.exists() and original.exists() and copy.samefile(original)
            ):
                raise InputError(f"The result would overwrite the build's own {copy}.", _ELSEWHERE)
        policy = self._earlier_policy(proof, is_replaced)
        for copy, original in copies.items():
            self._claim_artifact(copy, original)
        return policy

    def remove_artifacts(self, proof: ProvenBuild) -> None:
        for copy in self._copies(proof):
            copy.unlink(missing_ok=True)

    def _copies(self, proof: ProvenBuild) -> dict[Path, Path]:
        """Where each file goes, with the build's own that it stands for."""
        originals = (each.originals.items() for each in deliveries(proof))
        return {self.artifact(name): path for pairs in originals for name, path in pairs}

    def _earlier_policy(self, proof: ProvenBuild, is_replaced: bool) -> Policy | None:
        if is_replaced or not self.policy.exists():
            return None
        policy = read_policy(self.policy)
        if policy.is_compiler:
            return None
        if policy.scope is None:
            fix = f"{_ELSEWHERE} To build on it, add --policy {self.policy}."
            raise InputError(f"{self.path} holds a policy that es_shrink did not search for.", fix)
        if policy.compiler != proof.link.toolchain.name:
            raise InputError(f"{self.path} holds the result for {policy.compiler}.", _ELSEWHERE)
        if not is_same_artifact(policy.scope, proof):
            raise InputError(
                f"{self.path} holds the result for {policy.scope.artifact}.", _ELSEWHERE
            )
        return policy

    def start_of_search(
        self, proof: ProvenBuild, given: Policy | None, own: Policy | None, digest: str | None
    ) -> Policy | None:
        """The policy to start from: that of --policy, or after a change the folder's `own` result.

        `digest` stands for --policy, which may be a program policy and so no start.
        The choice is stored, since a run resumes only with the policy that it started from.
        """
        start, stored = self.recording / "start.json", self._state()
        state = {"build": proof.fingerprint, "given": digest}
        is_same_start = digest is None or stored.get("given") == state["given"]
        if stored.get("build") == state["build"] and stored_identity(self.path):
            # Another --policy is left for the search to refuse.
            return read_policy(start) if is_same_start and start.exists() else given
        chosen = own if own and is_same_start else given
        if chosen:
            write_policy(chosen, start)
        else:
            start.unlink(missing_ok=True)
        self.remove_artifacts(proof)
        if self.policy.exists():
            self.policy.replace(self._set_aside)
        for name in (METRICS_FILE, CORPUS_PATH_FILE, CHECKPOINT_FILE):
            (self.path / name).unlink(missing_ok=True)
        write_atomically(self.recording / "search.json", json.dumps(state))
        return chosen

    def store_measured(self, policy: Policy) -> None:
        """Makes a policy that is only measured the folder's own, unless a search would be lost."""
        if self.policy.exists() and read_policy(self.policy) == policy:
            return
        if stored_identity(self.path):
            raise InputError(f"{self.path} holds a search with another result.", _ELSEWHERE)
        if not (self._holds_result or self._was_measured.exists()):
            require_own(self.policy)
        self._was_measured.touch()
        write_policy(policy, self.policy)

    def _require_own_files(self) -> None:
        require_own_run(self.path, [CORPUS_PATH_FILE])
        require_own_ship(self.ship)
        held = {path.name for path in self.recording.glob("*")}
        if held and held.isdisjoint(["lock", INDEX_FILE]):
            raise in_the_way(self.recording)
        if not self._state() and stored_identity(self.path).get("kind of run"):
            raise InputError(f"{self.path} holds a training run or a sweep.", _ELSEWHERE)

    def _claim_artifact(self, copy: Path, original: Path) -> None:
        """Notes the artifact's name, unless the user has a file of that name or of an alias."""
        claim = self.recording / "artifacts"
        claimed = claim.read_bytes().split(b"\0") if claim.exists() else []
        name = os.fsencode(os.path.relpath(copy, self.path).removeprefix("artifact/"))
        if name in claimed:
            return
        # A folder of an earlier release, or one that was committed whole, has no such note.
        has_run = any((self.path / name).exists() for name in (REPORT_FILE, CHECKPOINT_FILE))
        if claimed or not (has_run and self.policy.exists()):
            require_own(copy)
            for link in filter(Path.is_symlink, copy.parent.glob("*")):
                is_alias = original.with_name(link.name).resolve() == original.resolve()
                if is_alias and os.readlink(link) != copy.name:
                    raise in_the_way(link)
        write_atomically(claim, b"\0".join([*claimed, name]))

    @property
    def _holds_result(self) -> bool:
        """Whether es_shrink has handed something over here before."""
        return any(path.exists() for path in (self.ship / "cc", self.path / REPORT_FILE))

    @property
    def _was_measured(self) -> Path:
        return self.recording / "measured"

    @property
    def _set_aside(self) -> Path:
        return self.recording / "earlier.json"

    def _restore_policy(self) -> None:
        """A new search that ends before its first result gives the earlier result back."""
        if self._set_aside.exists() and not self.policy.exists():
            self._set_aside.replace(self.policy)
        self._set_aside.unlink(missing_ok=True)

    def _state(self) -> dict[str, str]:
        try:
            return dict(json.loads((self.recording / "search.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
