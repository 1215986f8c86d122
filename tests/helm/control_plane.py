"""Runs kube-apiserver and etcd on loopback. There is no controller or kubelet, so no pod runs."""

import secrets
import ssl

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from recibo_cli.dev_server.runtime.state_files import write_private_file
from tests.cluster.programs import ensure_kubernetes_binaries


class ControlPlaneProcess(ManagedProcess):
    stop_timeout_seconds = 1

    def spawn_with_flags(self, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        self.spawn_child([ensure_kubernetes_binaries() / self.role, *flags], cwd=self.directory, env=SERVER_ENV)


class Etcd(ControlPlaneProcess):
    role = "etcd"

    @property
    def url(self):
        return f"http://{LOOPBACK_HOST}:{self.ports['client']}"

    def launch_process(self):
        peer = f"http://{LOOPBACK_HOST}:{self.ports['peer']}"
        self.spawn_with_flags(
            listen_client_urls=self.url,
            advertise_client_urls=self.url,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            unsafe_no_fsync="true",
        )

    def is_ready(self):
        return is_http_ok(self.ports["client"], "/health")


class ApiServer(ControlPlaneProcess):
    role = "kube-apiserver"

    def __init__(self, directory, etcd):
        super().__init__(directory)
        self.kubeconfig = self.directory / "kubeconfig"
        self._etcd = etcd
        self._token = secrets.token_hex()
        self._url = f"https://{LOOPBACK_HOST}:{self.ports['main']}"
        self._certificate = self.directory / "apiserver.crt"

    def launch_process(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self._url, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        write_private_file(self.kubeconfig, yaml.safe_dump(config))
        write_private_file(self.directory / "accounts.key", key.decode())
        write_private_file(self.directory / "tokens.csv", f"{self._token},test,test,system:masters\n")
        self.spawn_with_flags(
            etcd_servers=self._etcd.url,
            bind_address=LOOPBACK_HOST,
            advertise_address=LOOPBACK_HOST,
            secure_port=self.ports["main"],
            cert_dir=self.directory,
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=self._url,
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            service_cluster_ip_range="10.96.0.0/24",
            # The endpoint reconciler rejects a loopback address, and the ServiceAccount plugin needs a controller.
            endpoint_reconciler_type="none",
            disable_admission_plugins="ServiceAccount",
        )

    def is_ready(self):
        try:
            return self.request("GET", "/readyz").is_success
        except OSError, httpx.HTTPError:
            return False

    def request(self, method, path, body=None, accept="*/*"):
        ssl_context = ssl.create_default_context(cafile=self._certificate)
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept}
        return httpx.request(
            method, self._url + path, json=body, headers=headers, verify=ssl_context, trust_env=False, timeout=30
        )

    def create(self, path, body, dry_run=False):
        response = self.request("POST", f"{path}?fieldValidation=Strict{'&dryRun=All' * dry_run}", body)
        assert response.is_success, response.text

    def get(self, path):
        return self.request("GET", path).raise_for_status().json()
