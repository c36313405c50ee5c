#!/usr/bin/python3
"""Stands in for torchrun. It fails unless every node meets node 0 at the address that its flags give."""

import argparse
import os
import socket
import subprocess
import sys
import time

PATIENCE_SECONDS = 60

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--nnodes", "--node-rank", "--nproc-per-node", "--master-port"):
    parser.add_argument(flag, type=int, required=True)
parser.add_argument("--master-addr", required=True)
parser.add_argument("script")
flags = parser.parse_args()


def connect() -> socket.socket:
    for _ in range(PATIENCE_SECONDS):
        try:
            return socket.create_connection((flags.master_addr, flags.master_port), PATIENCE_SECONDS)
        except OSError:
            time.sleep(1)
    sys.exit(f"nothing listens at {flags.master_addr}:{flags.master_port}")


if flags.node_rank == 0:
    with socket.create_server(("", flags.master_port)) as server:
        server.settimeout(PATIENCE_SECONDS)
        ranks = [int(server.accept()[0].recv(16)) for _ in range(1, flags.nnodes)]
    assert sorted(ranks) == list(range(1, flags.nnodes)), ranks
else:
    with connect() as connection:
        connection.sendall(str(flags.node_rank).encode())

for local_rank in range(flags.nproc_per_node):
    rank = flags.node_rank * flags.nproc_per_node + local_rank
    variables = {"RANK": str(rank), "WORLD_SIZE": str(flags.nnodes * flags.nproc_per_node)}
    subprocess.run([sys.executable, flags.script], env=os.environ | variables, check=True)
