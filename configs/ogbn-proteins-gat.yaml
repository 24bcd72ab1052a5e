# The published LD run on ogbn-proteins: ESM2-650M and GAT with edge features. Needs a GPU.
data: {name: ogbn-proteins, edge_features: [features]}
encoder:
  {name: facebook/esm2_t33_650M_UR50D, max_length: 512, tune_embeddings: true,
   epochs: 4, lr: 1e-5, batch_size: 36, warmup: 0.15, weight_decay: 0, dropout: 0, top_layers: all, patience: null, int8: false}
rounds: 1
pseudo_labels: {temperature: 0.2, weight: 0.5, nodes: all}
ld: {alpha: 0.2, hops: 12}
gnn:
  {name: gat, layers: 6, heads: 6, input_width: 120, hidden: 720, norm: batch,
   dropout: 0.25, input_dropout: 0.1, edge_dropout: 0.1,
   fanout: 32, eval_fanout: 100, batch_size: 8662, lr: 0.002, weight_decay: 0, epochs: 1200, patience: null,
   lr_decay: true, clip: 1, validate_every: 5, checkpointing: true}
checkpoint_seconds: 1200
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
