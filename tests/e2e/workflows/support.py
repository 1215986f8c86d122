from tests.support.waiting import wait_until


def build_step(do, tag=None, **options):
    return {"do": do, "tag": tag, **options}


def start_execution(mesh, *steps, principal="root", **options):
    return mesh.get_client_for(principal).start("steps", {"steps": steps}, **options).execution_id


def wait_for_children(mesh, execution_id, count=1):
    def list_child_ids():
        items = mesh.client.executions(parent_id=execution_id).items
        return [item.execution_id for item in items] if len(items) == count else None

    return wait_until(list_child_ids)


def wait_until_undone(mesh, execution_id):
    wait_until(lambda: "execution.undone" in mesh.fetch_event_types(execution_id))
    assert mesh.client.execution(execution_id).undo == "done"


def list_applied_values(mesh, tag):
    return [request.value for request in mesh.target.applied[tag]]


def find_tables_containing(mesh, *texts):
    """Return the names of the tables that contain any of `texts`, as text or inside a bytea value."""
    tables = mesh.execute_sql(
        "select schemaname || '.' || tablename from pg_tables where schemaname in ('recibo', 'public')"
    )
    pattern = "|".join([*texts, *(text.encode().hex() for text in texts)])
    return {
        table for (table,) in tables if mesh.execute_sql(f"select 1 from {table} t where t::text ~ %s limit 1", pattern)
    }
