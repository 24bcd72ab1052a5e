# ogbn-arxiv with DeBERTa and GCN. The paper's settings were not released; these are ours. Needs a GPU.
data: {name: ogbn-arxiv}
encoder:
  {name: microsoft/deberta-base, max_length: 512, tune_embeddings: true,
   epochs: 4, lr: 2e-5, batch_size: 36, warmup: 0.15, dropout: 0.4, top_layers: all, patience: null, int8: false}
rounds: 1
pseudo_labels: {temperature: 0.1, weight: 0.5, nodes: all}
ld: {alpha: 0.5, hops: 3}
gnn: {name: gcn, layers: 3, norm: batch, whole_graph: true, lr: 0.01, clip: 1, weight_decay: 0, epochs: 500, patience: null}
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
