"""Only `patches/` and `private_api.py` use private LangGraph names, and only listed files read its stored formats."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import langgraph
import pytest

from recibo_orchestrator.langgraph_integration import patches, private_api
from tests.support.paths import REPOSITORY_ROOT, list_source_files

PATCH_FILES = {*Path(patches.__file__).resolve().parent.glob("*.py"), Path(private_api.__file__).resolve()}
PRIVATE_DEFINITION = re.compile(r"(?:\bdef |\bclass |\bself\.|^ *)(_[A-Za-z]\w*)", re.MULTILINE)
STORED_NAME = re.compile(r"""__pregel_\w+|(?<=["'])(?:branch:|join:|__(?:interrupt|error|resume)__)""")

# Members of other objects that share a name with one of LangGraph's.
UNRELATED_MEMBERS = {
    ("sdk/recibo/adapters/_openai_agents.py", "_client"),
    ("services/recibo_gateway/request_history.py", "_parent"),
    ("services/recibo_orchestrator/tasks/task_factory.py", "_exception"),
}
# These files read checkpoints or results, in layers that may not import the orchestrator.
STORED_NAME_USES = {
    "contracts/recibo_contracts/graph_compatibility.py": {"__pregel_tasks", "branch:", "join:"},
    "platform/recibo_platform/engine/executions/version_migration.py": {"__pregel_pull", "__pregel_push"},
    "platform/recibo_platform/database/migrations/0002_format_2.sql": {"branch:"},
    "sdk/recibo/adapters/_langgraph.py": {"__interrupt__"},
    "services/recibo_api/agent_server/runs/wire_format.py": {"__error__", "__interrupt__"},
    "services/recibo_api/agent_server/state/tasks.py": {"__pregel_pull", "__pregel_push", "branch:"},
    "services/recibo_api/debugging/steps.py": {"join:"},
    "tools/recibo_cli/doctor/deploy_compatibility.py": {"branch:"},
}


def get_relative_path(file):
    return file.relative_to(REPOSITORY_ROOT).as_posix()


@pytest.fixture(scope="module")
def nodes_by_file():
    return {file: list(ast.walk(ast.parse(file.read_text()))) for file in list_source_files()}


def list_langgraph_imports(nodes):
    """Return the dotted name and the local name of each import from LangGraph."""
    imports = [
        (f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name, alias.asname or alias.name)
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    return [(dotted_name, local_name) for dotted_name, local_name in imports if dotted_name.startswith("langgraph")]


def list_member_accesses(nodes):
    """Return the object's expression and the member's name for each `a.b`, `getattr(a, "b")` and similar call."""
    accesses = []
    for node in nodes:
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr" | "delattr"), [owner, ast.Constant(str(name)), *_]
            ) if name.startswith("_"):
                accesses.append((ast.unparse(owner), name))
    return accesses


def test_only_the_patches_package_imports_a_private_name(nodes_by_file):
    private_imports = {
        file: names
        for file, nodes in nodes_by_file.items()
        if (names := [name for name, _ in list_langgraph_imports(nodes) if "._" in name])
    }
    assert private_imports
    assert private_imports.keys() <= PATCH_FILES, private_imports


def test_only_the_patches_package_accesses_a_private_member(nodes_by_file):
    library_files = [file for directory in langgraph.__path__ for file in Path(directory).rglob("*.py")]
    private_names = {name for file in library_files for name in PRIVATE_DEFINITION.findall(file.read_text())}
    accesses = {
        (get_relative_path(file), name)
        for file, nodes in nodes_by_file.items()
        for owner, name in list_member_accesses(nodes)
        if name in private_names and owner not in ("self", "cls", "super()")
    }
    patch_accesses = {access for access in accesses if access[0] in map(get_relative_path, PATCH_FILES)}
    assert patch_accesses
    assert accesses - patch_accesses == UNRELATED_MEMBERS


def find_langgraph_subclasses(nodes_by_file):
    """Return the file and the node of each class that has, by name, a direct or indirect base from LangGraph."""
    classes = [
        (file, node) for file, nodes in nodes_by_file.items() for node in nodes if isinstance(node, ast.ClassDef)
    ]
    base_names = {name for nodes in nodes_by_file.values() for _, name in list_langgraph_imports(nodes)}
    while True:
        subclasses = [
            (file, node)
            for file, node in classes
            if any(
                base_names.intersection(re.findall(r"\w+", ast.unparse(base).partition("[")[0])) for base in node.bases
            )
        ]
        if (subclass_names := {node.name for _, node in subclasses}) <= base_names:
            return subclasses
        base_names |= subclass_names


def test_only_the_patches_package_overrides_or_calls_an_inherited_private_member(nodes_by_file):
    inherited_uses = {}
    for file, class_node in find_langgraph_subclasses(nodes_by_file):
        module = importlib.import_module(
            ".".join(file.relative_to(REPOSITORY_ROOT).with_suffix("").parts[1:]).removesuffix(".__init__")
        )
        bases = [base for base in getattr(module, class_node.name).__mro__ if base.__module__.startswith("langgraph")]
        inherited_names = {name for base in bases for name in PRIVATE_DEFINITION.findall(inspect.getsource(base))}
        used_names = {name for _, name in list_member_accesses(ast.walk(class_node))}
        used_names.update(PRIVATE_DEFINITION.findall(ast.unparse(class_node)))
        if names := used_names & inherited_names:
            inherited_uses[f"{module.__name__}.{class_node.name}"] = names
    assert inherited_uses == {
        "recibo_orchestrator.langgraph_integration.private_api.ExtensibleSaver": {"_cursor", "_load_checkpoint_tuple"}
    }


def test_only_the_listed_files_use_a_stored_name():
    uses = {
        get_relative_path(file): names
        for file in [*list_source_files(), *list_source_files("*.sql")]
        if file not in PATCH_FILES and (names := set(STORED_NAME.findall(file.read_text())))
    }
    assert uses == STORED_NAME_USES
