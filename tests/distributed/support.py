"""Real workers and clusters for tests, and a compiler that can be made to wait."""

import contextlib
import itertools
import json
import os
import shlex
import subprocess
from dataclasses import replace

import psutil

from es.distributed.transport import Address
from tests.support import command, script, wait_until

_tags = itertools.count()


def holding_clang(path, toolchain):
    """The real clang, behind a script in which a `Hold`'s jobs wait for a sleeping child."""
    return script(
        path,
        'for word; do case "$word" in -fdebug-compilation-dir=hold:*)\n'
        '  sleep "${word#*:}" & wait;; esac; done\n'
        f'exec {shlex.quote(str(toolchain.clang))} "$@"',
    )


class Hold:
    """Jobs that stay in the compiler until released. Their sleep's length is unique to each."""

    def __init__(self):
        self._seconds = f"600.{os.getpid():07}{next(_tags):04}"
        self.flag = f"-fdebug-compilation-dir=hold:{self._seconds}"

    def job(self, job, **changes):
        return replace(job, flags=(*job.flags, self.flag), **{"cpu_seconds": 300, **changes})

    def sleepers(self):
        return _processes(lambda words: words == ["sleep", self._seconds], "sleep")

    def compilers(self):
        return _processes(lambda words: self.flag in words)

    def await_sleepers(self, count=1):
        wait_until(lambda: len(self.sleepers()) == count)

    def await_gone(self):
        wait_until(lambda: not self.sleepers() and not self.compilers())

    def release(self):
        for sleeper in self.sleepers():
            with contextlib.suppress(psutil.NoSuchProcess):
                sleeper.kill()

    def release_until(self, condition):
        wait_until(lambda: self.release() or condition())


def _processes(matches, name=None):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if name in (None, process.name()) and matches(process.cmdline()):
                found.append(process)
    return found


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]


class Daemon:
    """An es_worker process, with its store, its temporary files and its log in `directory`."""

    def __init__(self, directory, clang, *flags, listen="127.0.0.1:0", prefix=(), plugin="0"):
        self.directory, self.store = directory, directory / "store" / "worker-0"
        compiler = ["--clang_path", clang] if clang else []
        self._flags = [*compiler, "--store_path", directory / "store", *flags]
        self._prefix, self._plugin = prefix, plugin
        (directory / "tmp").mkdir(parents=True)
        self.start(listen)

    def start(self, listen=None):
        arguments = command("es_worker", "--listen", listen or self.address, *self._flags)
        # Each new store would build the plugin again.
        environment = {**os.environ, "ES_INLINER_PLUGIN": self._plugin, "SECRET": "swordfish"}
        environment["TMPDIR"] = str(self.directory / "tmp")
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment,
            )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), (self.directory / "log").read_text()
        self.address = Address.parse(line.split()[-1], "")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def events(self, name):
        lines = map(json.loads, (self.directory / "log").read_text().splitlines())
        return [line for line in lines if line["event"] == name]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def temporary_files(self):
        """A live slot keeps an empty folder."""
        found = [*(self.directory / "tmp").iterdir(), *(self.store / "scratch").rglob("*")]
        return [path for path in found if not path.name.startswith("es-slot-")]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.process.stdout.closed:
            self.kill()


def local_cluster(directory, workers=2, **options):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        local_directory=str(directory),
        silence_logs=50,
        **options,
    )


def comparable(result):
    return replace(result, cpu_seconds=0.0)
