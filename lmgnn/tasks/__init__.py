"""What has a label: nodes, edges, links or whole graphs."""
