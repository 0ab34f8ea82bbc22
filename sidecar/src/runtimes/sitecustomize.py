"""Python imports this at start-up, because Tracekeep puts its folder first on PYTHONPATH.

It makes a client that names its own CA file, such as certifi's, trust the pod's CA too, makes aiohttp use the
sidecar as its proxy, and passes the proxy and the CA on to child processes. It imports none of the modules that it
patches, and it runs the sitecustomize module that it hides.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

# Importing typing would slow every start of Python.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


def trust_pod_ca(ssl: ModuleType) -> None:
    """Adds the pod's CA to each client context that loads CAs of its own."""
    from contextlib import suppress

    load = ssl.SSLContext.load_verify_locations
    pod_ca = os.path.join(FOLDER, "ca.pem")

    def load_verify_locations(context: Any, *args: Any, **kwargs: Any) -> None:
        load(context, *args, **kwargs)
        if context.protocol != ssl.PROTOCOL_TLS_SERVER:
            # A process that has shut itself in a sandbox may no longer see the file.
            with suppress(OSError):
                load(context, pod_ca)

    ssl.SSLContext.load_verify_locations = load_verify_locations


def proxy_aiohttp(connectors: ModuleType) -> None:
    """Gives aiohttp's requests the proxy. Turning on trust_env would also make it send the passwords in .netrc."""
    proxy = os.environ.get("TRACEKEEP_PROXY")
    if not proxy:
        return
    connect = connectors.TCPConnector.connect

    async def connect_through_proxy(connector: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        # A connector with its own resolver or transport chooses its own way to the server.
        is_plain = type(connector) is connectors.TCPConnector and getattr(connector, "_resolver_owner", True)
        if is_plain and request.proxy is None and not proxy_bypass_environment(request.url.host):
            request.proxy = type(request.url)(proxy)
        return await connect(connector, request, *args, **kwargs)

    connectors.TCPConnector.connect = connect_through_proxy


def trace_children(subprocess: ModuleType) -> None:
    """Adds Tracekeep's variables to a child's own environment, unless that has them."""
    start = subprocess.Popen.__init__

    def start_traced(process: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None:
            own = {os.fsdecode(name): value for name, value in kwargs["env"].items()}
            kwargs["env"] = {**child_variables(), **own}
        start(process, *args, **kwargs)

    # Libraries look at the signature to learn which options this version of Python has.
    start_traced.__wrapped__ = start  # type: ignore[attr-defined]
    subprocess.Popen.__init__ = start_traced


def child_variables() -> dict[str, str]:
    import json

    try:
        with open(os.path.join(FOLDER, os.pardir, "child-variables.json"), "rb") as file:
            listing = json.load(file)
    except OSError:
        # A process that has shut itself in a sandbox may no longer see the file.
        return {}
    copied = {name: os.environ[name] for name in listing["copied"] if name in os.environ}
    return {**copied, **listing["fixed"]}


class PatchingLoader:
    """Loads a module with its real loader, and then patches it."""

    def __init__(self, loader: Any, patch: Callable[[ModuleType], None]) -> None:
        self.loader = loader
        self.patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        self.patch(module)


class PatchingFinder:
    """Has the other finders find the modules to patch, and wraps their loaders."""

    def __init__(self, patches: dict[str, Callable[[ModuleType], None]]) -> None:
        self.patches = patches
        self.in_progress: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches or name in self.in_progress:
            return None
        from importlib.util import find_spec

        self.in_progress.add(name)
        try:
            spec: Any = None if name in sys.modules else find_spec(name)
        finally:
            self.in_progress.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = PatchingLoader(spec.loader, self.patches[name])
        return spec  # type: ignore[no-any-return]


def install_patches() -> None:
    patches: dict[str, Callable[[ModuleType], None]] = {
        "ssl": trust_pod_ca,
        "aiohttp.connector": proxy_aiohttp,
        "subprocess": trace_children,
    }
    for name, patch in patches.items():
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, PatchingFinder(patches))


def run_hidden_sitecustomize() -> None:
    """Takes this folder off the path, and imports the module that Python would have imported without it."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    if PathFinder.find_spec("sitecustomize") is not None:
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


install_patches()
run_hidden_sitecustomize()
