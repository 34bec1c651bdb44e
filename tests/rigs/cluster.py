"""A real Dask scheduler and its workers, on loopback."""

import contextlib
import json
import subprocess
import sys

from fieldear_hw.testing import wait_until


@contextlib.contextmanager
def dask_cluster(folder, workers=2):
    """Gives the scheduler's address and the workers' processes."""
    with contextlib.ExitStack() as stack:

        def start(role, *options):
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *local, *options]
            with (folder / f"{role}.log").open("a") as log:
                process = stack.enter_context(subprocess.Popen(command, cwd="/", stderr=log))
            stack.callback(process.kill)
            return process

        file = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", file)
        address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
        processes = [
            start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(workers)
        ]
        log = folder / "worker.log"
        wait_until(lambda: log.read_text().count("Registered to") == workers, timeout_s=120)
        yield address, processes
