"""A `Cluster` whose services run on one event loop in a thread of the test process, and listen on loopback."""

import gc
import importlib
import os
import socket
import sys
from unittest import mock

import pytest
import structlog
from anyio.from_thread import start_blocking_portal

from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from recibo_platform.config.settings import load_settings
from recibo_platform.runtime.service import Service
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.waiting import wait_until

STOP_TIMEOUT_SECONDS = 60


class InProcessService:
    """Runs a service's own `main`, except for `run_service`, which takes over the process's signals and logging."""

    def __init__(self, name, settings, portal):
        self.name = name
        is_worker = name not in (*CORE_SERVICES, "auth")
        module = importlib.import_module(f"recibo_{'worker' if is_worker else name}.main")
        with mock.patch.object(module, "run_service") as run_service:
            module.main(settings, *((name,) if is_worker else ()))
        self._listener = socket.create_server((LOOPBACK_HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://{LOOPBACK_HOST}:{self.port}"
        self._service = Service(settings, self._listener)
        self._portal = portal
        self._future = portal.start_task_soon(self._run, run_service.call_args.args[2])

    async def _run(self, serve):
        with self._listener:
            async with self._service.exit_stack:
                await serve(self._service)

    def is_ready(self):
        if self._future.done():
            raise AssertionError(f"Service {self.name!r} stopped during start-up.") from self._future.exception()
        return is_http_ok(self.port, "/readyz")

    def stop(self):
        self._portal.call(self._service.stop_event.set)
        self._future.result(STOP_TIMEOUT_SECONDS)


class InProcessCluster(Cluster):
    """For tests that send no signal. Only one may be open at a time, because it sets `sys.path` and `os.environ`."""

    def __enter__(self):
        super().__enter__()
        resources = self._resources
        self._patch = resources.enter_context(pytest.MonkeyPatch.context())
        self._patch.setattr(sys, "path", list(sys.path))
        self._patch.setenv("TARGET_URL", self.target.url)
        # A service tunes the garbage collector for a process of its own.
        resources.callback(gc.set_threshold, *gc.get_threshold())
        # On standard error, the services' logs would mix with the output of an in-process CLI command.
        log_file = resources.enter_context((self.workspace_directory / "services.log").open("w"))
        resources.callback(structlog.configure, **structlog.get_config())
        processors = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        structlog.configure(processors=processors, logger_factory=structlog.WriteLoggerFactory(log_file))
        self._portal = resources.enter_context(start_blocking_portal(backend_options={"use_uvloop": True}))
        resources.callback(self._unload_workspace_modules)
        return self

    def __exit__(self, *error):
        self._resources.close()

    def start(self, *names, env=None):
        if not self.services:  # Another test may have imported a module with the same name, such as `flows`.
            for file in self.workspace_directory.glob("*.py"):
                self._patch.delitem(sys.modules, file.stem, raising=False)
        settings = self._load_settings(env or {})
        services = []
        # Services stop in reverse order, and a stopping worker reports to the ledger, so the ledger starts first.
        for name in sorted(names or (*CORE_SERVICES, *self.workers), key=lambda name: name != "ledger"):
            service = InProcessService(name, settings, self._portal)
            self._resources.callback(service.stop)
            wait_until(service.is_ready)
            self.services.setdefault(name, []).append(service)
            services.append(service)
        return services[0] if len(services) == 1 else services

    def read_service_logs(self):
        return (self.workspace_directory / "services.log").read_text()

    def _load_settings(self, env):
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("RECIBO_")]:
                patch.delenv(name)
            for name, value in (
                self.env | env | {"RECIBO_WORKSPACE": str(self.workspace_directory / "recibo.yaml")}
            ).items():
                patch.setenv(name, value)
            return load_settings()

    def _unload_workspace_modules(self):
        if http_session := getattr(sys.modules.get("kit"), "_session", None):
            self._portal.call(http_session.close)
        for file in self.workspace_directory.glob("*.py"):
            sys.modules.pop(file.stem, None)
