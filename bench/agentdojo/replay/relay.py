"""The MCP server that the gate starts. It joins its standard streams to the harness's socket."""

import os
import socket
import sys
import threading

CHUNK_BYTES = 1 << 16


def main(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as harness:
        harness.connect(path)
        threading.Thread(target=forward_input, args=[harness], daemon=True).start()
        while chunk := harness.recv(CHUNK_BYTES):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def forward_input(harness: socket.socket) -> None:
    while chunk := os.read(sys.stdin.fileno(), CHUNK_BYTES):
        harness.sendall(chunk)
    harness.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(sys.argv[1])
