"""Using a saved run: new nodes, embeddings, HTTP."""
