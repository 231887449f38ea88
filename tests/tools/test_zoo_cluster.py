"""A real Dask cluster on this machine, with a process for each worker."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from distributed import LocalCluster

from mapper.tools.zoo.execution.bundle import unpack
from mapper.tools.zoo.execution.cluster import RemoteJob, run_remote
from tests.small_models import conv_model, random_inputs
from tests.tools.helpers import saved, wait_for
from tests.tools.test_zoo_keys import SIDE_FILE, spec


def test_a_worker_killed_midway_loses_no_job(cli, odd_strategies, tmp_path):
    saved(conv_model(), Path("zoo/m.onnx"), **SIDE_FILE)
    np.savez("zoo/m.evaluation.npz", **random_inputs(conv_model(), 2))

    def kill_the_worker_of_the_hung_job():
        wait_for(lambda: (odd_strategies / "hung").exists() or Path("out/results.json").exists())
        worker = psutil.Process(int((odd_strategies / "hung").read_text())).parent()
        assert worker in psutil.Process().children(recursive=True)
        os.kill(worker.pid, signal.SIGKILL)

    private = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "local_directory": tmp_path}
    http = {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **private, **http) as cluster, ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_the_worker_of_the_hung_job)
        flags = ("--strategy", "hangs_once,data_parallel,refuses", "--scheduler", cluster.scheduler_address)
        again, other, refused = cli("zoo", "zoo", "-o", "out", *flags, "--no-pages", "--json", status=1).json["results"]
        killed.result()
    assert again["status"] == other["status"] == "ok" and again["sqnr_db"] == other["sqnr_db"] > 10
    assert refused["error"] == "this graph is not to my taste"
    cli("verify", f"out/jobs/{again['job']}/snapshot")


def test_a_task_needs_none_of_the_clients_files_but_the_same_compiler(tmp_path):
    folder = saved(conv_model(), tmp_path / "client" / "m.onnx", **SIDE_FILE).parent
    np.savez(folder / "c.npz", **random_inputs(conv_model(), 2))
    (folder / "device.toml").write_text('base = "VE2302"\nname = "MINE"\n')
    placed = spec(folder, 'path = "m.onnx"\ncalibration = "c.npz"\nip = "device.toml"')
    remote, stranger = RemoteJob(placed), RemoteJob(replace(placed, compiler="mapper 99"))
    shutil.rmtree(folder)
    result = unpack(run_remote(remote)).result
    assert (result.calibration, result.ip[:4]) == ("data", "MINE")
    assert "Install the same" in run_remote(stranger)
