"""Runs a small real model on llama.cpp's OpenAI-compatible server. Both are downloaded on first use."""

import os
import tempfile
from pathlib import Path

from recibo_cli.dev_server.infrastructure.installer import ensure_conda_package, ensure_installed
from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from tests.model.gguf import convert_to_gguf

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def ensure_model_file():
    def install(prefix):
        from huggingface_hub import hf_hub_download

        prefix.mkdir()
        with tempfile.TemporaryDirectory() as directory:
            for name in ("config.json", "tokenizer.json", "model.safetensors"):
                hf_hub_download(MODEL, name, local_dir=directory)
            convert_to_gguf(Path(directory), prefix / "model.gguf")

    return ensure_installed(MODEL.partition("/")[2].lower(), install) / "model.gguf"


def ensure_server_executable():
    return ensure_conda_package("llama.cpp", "llama.cpp * cpu*") / "llama-server"


class LocalModel(ManagedProcess):
    role = "model"

    @property
    def engine_config(self):
        url = f"http://{LOOPBACK_HOST}:{self.ports['main']}/v1"
        return {"provider": "openai-compatible", "model": MODEL, "base_url": url, "timeout": 300}

    def launch_process(self):
        options = {
            "model": ensure_model_file(),
            "host": LOOPBACK_HOST,
            "port": self.ports["main"],
            "ctx-size": 4096,
            "parallel": 1,
            # Half of the cores, because the threads synchronize with each other and the mesh also needs CPU.
            "threads": max(1, (os.cpu_count() or 1) // 2),
            "temp": 0,
            # The model's default chat template omits tools.
            "chat-template-file": Path(__file__).with_name("chat.jinja"),
        }
        flags = [argument for name, value in options.items() for argument in (f"--{name}", str(value))]
        self.spawn_child([ensure_server_executable(), "--jinja", *flags], cwd=self.directory, env=SERVER_ENV)

    def is_ready(self):
        return is_http_ok(self.ports["main"], "/health")
