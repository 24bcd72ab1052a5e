# The published LD run on ogbn-products: DeBERTa and GAMLP. Needs a GPU.
data: {name: ogbn-products}
encoder:
  {name: microsoft/deberta-base, max_length: 512, tune_embeddings: true,
   epochs: 1, lr: 2e-5, batch_size: 144, warmup: 0.15, dropout: 0.2, top_layers: all, patience: null, int8: false}
rounds: 1
pseudo_labels: {temperature: 0.2, weight: 0.5, nodes: all}
ld: {alpha: 1.0, hops: 5}
gnn:
  {name: gamlp, hops: 5, hidden: 512, layers: 4, norm: batch, label_hops: [9],
   dropout: 0.5, input_dropout: 0.2, attention_dropout: 0.5,
   batch_size: 50000, lr: 0.001, lr_decay: true, clip: 1, weight_decay: 0, epochs: 400, patience: null}
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
