import inspect
import socket

import pytest

from recibo import ApiError, AsyncClient, Client
from recibo.client._async_client import RunOptions


def get_method_parameters(client_type: type) -> dict[str, list[str]]:
    methods = inspect.getmembers(client_type, inspect.isfunction)
    return {name: list(inspect.signature(method).parameters) for name, method in methods if not name.startswith("_")}


def test_both_clients_have_the_same_methods_and_parameters() -> None:
    assert get_method_parameters(Client) == get_method_parameters(AsyncClient)


def test_start_accepts_every_run_option_except_timeout() -> None:
    assert RunOptions.__optional_keys__ - set(get_method_parameters(Client)["start"]) == {"timeout"}


@pytest.fixture
def refused_url():
    with socket.socket() as bound_socket:  # It does not listen, so connections are refused.
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def test_connection_error_names_the_url_and_has_no_status(refused_url: str) -> None:
    with Client(refused_url, "token", retry_for=0.3) as client, pytest.raises(ApiError, match=refused_url) as error:
        client.start("echo", {})
    assert error.value.status is None


@pytest.mark.parametrize("option", ["delay", "wait", "timeuot"])
def test_run_rejects_an_option_that_it_does_not_declare(refused_url: str, option: str) -> None:
    with Client(refused_url, "token", retry_for=0) as client, pytest.raises(TypeError, match=option):
        client.run("echo", {}, **{option: 1})
