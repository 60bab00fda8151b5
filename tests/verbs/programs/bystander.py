"""Opens the device, says what that has done to the process, and ends with its objects open."""

import ctypes
import os
import re
import signal
import sys
from pathlib import Path


def takes_signals(task: Path) -> bool:
    blocked = re.findall(r"SigBlk:\s+(\w+)", (task / "status").read_text())[0]
    return not int(blocked, 16) >> (signal.SIGINT - 1) & 1


def surroundings() -> tuple[object, ...]:
    status = Path("/proc/self/status").read_text()
    # The C library takes signals 32 and 33 for itself when a thread starts.
    masks = [int(mask, 16) & 0x7FFF_FFFF for mask in re.findall(r"Sig[BIC]\w+:\s+(\w+)", status)]
    return os.sched_getaffinity(0), masks


def open_device(verbs: ctypes.CDLL) -> bool:
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_open_device.restype = ctypes.c_void_p
    device = verbs.ibv_get_device_list(None)[0]
    context = device and verbs.ibv_open_device(ctypes.c_void_p(device))
    return bool(context) and bool(verbs.ibv_create_cq(ctypes.c_void_p(context), 1, None, None, 0))


def main() -> None:
    verbs, tasks = ctypes.CDLL(None), Path("/proc/self/task")
    print("threads before:", len(list(tasks.iterdir())))
    before = surroundings()
    print("opened:", open_device(verbs))
    print("unchanged:", surroundings() == before)
    print("threads that take signals:", sum(map(takes_signals, tasks.iterdir())), flush=True)
    if os.fork() == 0:
        print("child opened:", open_device(verbs))
        sys.exit()
    print("child's status:", os.wait()[1])


if __name__ == "__main__":
    main()
