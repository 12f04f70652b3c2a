"""One Ray node: `node.py MACHINE ADDRESS`. When Ray is held to loopback, `ray start` will start only a head."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

machine, address = sys.argv[1:]
is_head, (host, port) = machine == "head", address.split(":")
role = {"gcs_server_port": int(port), "include_dashboard": False} if is_head else {"gcs_address": address}
ports = {"min_worker_port": 0, "max_worker_port": 0, "node_manager_port": 0, "dashboard_agent_listen_port": 0}
size = {"num_cpus": int(not is_head), "num_gpus": 0, "object_store_memory": 200_000_000}
node = Node(RayParams(node_ip_address=host, labels={"machine": machine}, **role, **ports, **size), head=is_head)
print("started", flush=True)
signal.pause()
