"""The steps that `recibo show` prints."""

from recibo_cli.rendering.debugging import print_steps
from recibo_cli.rendering.text import TerminalConsole
from recibo_contracts.http.debugging import Step


def test_error_handlers_have_the_same_labels_as_in_the_console(capsys):
    nodes = {"fx": "recovered", "__error_handler__fx": "completed", "__default_error_handler__": "running"}
    print_steps(TerminalConsole(), [Step(number=1, checkpoint_id="checkpoint", nodes=nodes)])
    assert capsys.readouterr().out.strip() == "1  fx (recovered), fx: error handler, error handler (running)"
