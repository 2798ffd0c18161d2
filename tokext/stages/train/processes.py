"""Running one node's share of a job under torchrun."""

import json
import logging
import os
import socket
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tokext.config.train import TrainOptions
from tokext.errors import TokextError
from tokext.formats.training import CurvePoint
from tokext.stages.train.worker import EVENT, Assignment, Observer

logger = logging.getLogger(__name__)

_SHOWN_LINES = 80


def meeting_place(nodes: int) -> dict[str, Any]:
    """The address and a free port at which node 0 will wait for the processes."""
    address = "127.0.0.1"
    if nodes > 1:
        address = os.environ.get("MASTER_ADDR") or socket.gethostbyname(socket.gethostname())
    with socket.create_server(("", 0)) as probe:
        return {"address": address, "port": probe.getsockname()[1]}


def run_processes(
    assignment: Assignment, options: TrainOptions, node: int, place: dict[str, Any], observe: Observer
) -> None:
    """Run this node's processes to their end. An error of ours in one of them is raised here."""
    command = [
        *(sys.executable, "-P", "-m", "torch.distributed.run"),
        *(f"--nnodes={options.nodes}", f"--node-rank={node}", f"--nproc-per-node={options.gpus}"),
        *(f"--master-addr={place['address']}", f"--master-port={place['port']}"),
        *("--module", "tokext.stages.train.worker", TypeAdapter(Assignment).dump_json(assignment).decode()),
    ]
    # The processes must run this very code, whatever the working directory holds.
    search_path = filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(search_path)}
    last_lines, failure = deque[str](maxlen=_SHOWN_LINES), None
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                event = json.loads(line.removeprefix(EVENT)) if line.startswith(EVENT) else {}
                if "point" in event:
                    observe(CurvePoint.model_validate(event["point"]))
                elif "error" in event:
                    failure = TokextError(*event["error"])
                elif line.strip():
                    last_lines.append(line)
        except BaseException:
            process.terminate()
            raise
    if failure:
        raise failure
    if process.returncode:
        logger.error("The last output of torchrun:\n%s", "".join(last_lines))
        cause = f"a training process failed or was lost, and torchrun exited with {process.returncode}"
        raise TokextError("training_failed", cause, "Run again on every node, which resumes from the last save.")
