from harness.machine import cache_folder


def share_kernels(home):
    """Link a test's own HOME to this process's compiled kernels, since compiling them again takes a minute."""
    kernels = cache_folder() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    link = home / ".cache/harness/kernels"
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(kernels)
