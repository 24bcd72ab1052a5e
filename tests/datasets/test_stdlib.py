from lmgnn.datasets.stdlib import stdlib_tables


def test_the_demo_graph_is_the_standard_library():
    nodes, edges = (table.cells.to_pylist() for table in stdlib_tables())
    assert 3000 < len(nodes) < 4500
    assert {
        "id": "logging.Logger.info",
        "text": "Log 'msg % args' with severity 'INFO'.",
        "label": "logging",
    } in nodes
    assert {"src": "logging.Logger.info", "dst": "logging.Logger.isEnabledFor"} in edges
