"""The prediction tasks: on nodes, edges, links and whole graphs."""
