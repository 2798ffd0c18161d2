"""The control groups whose limits bind this process."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cgroup_folders(mount: Path, controller: str) -> list[Path]:
    """The folders of this process's cgroup and of its ancestors, under cgroup v2 and under v1's `controller`.

    Slurm and systemd put a limit on a group below the mount's root, and it binds every group inside that one.
    """
    paths: dict[str, str] = {}
    with suppress(OSError):  # not Linux
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), path)  # v2 names no controller
    return [*_down_to(mount, paths.get("", "/")), *_down_to(mount / controller, paths.get(controller, "/"))]


def _down_to(root: Path, path: str) -> list[Path]:
    names = PurePosixPath(path).parts[1:]
    # A container may have an inner group mounted as the root, and still be told the whole path.
    while names and (".." in names or not root.joinpath(*names).is_dir()):
        names = names[1:]
    return [root.joinpath(*names[:depth]) for depth in range(len(names) + 1)]
