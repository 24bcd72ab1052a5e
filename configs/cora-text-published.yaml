# cora-text with the encoder settings published for ogbn-arxiv, less the padding. Half an hour on a CPU.
data: {nodes: data/cora_text/nodes.csv.gz, edges: data/cora_text/edges.csv.gz}
encoder:
  {max_length: 512, tune_embeddings: true, micro_batch_size: 12,
   epochs: 4, lr: 2e-5, batch_size: 36, warmup: 0.15, dropout: 0.4, top_layers: all, patience: null, int8: false}
rounds: 1
pseudo_labels: {temperature: 0.1, weight: 0.5, nodes: all}
ld: {alpha: 0.5, hops: 3}
gnn: {name: sage}
blend: false
