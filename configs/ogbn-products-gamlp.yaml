# The published LD run on ogbn-products: DeBERTa and GAMLP. Needs a GPU.
data: {name: ogbn-products}
encoder:
  {name: microsoft/deberta-base, max_length: 512, tune_embeddings: true, micro_batch_size: 12,
   epochs: 1, lr: 2e-5, batch_size: 144, warmup: 0.15, dropout: 0.2}
pseudo_labels: {temperature: 0.2, weight: 0.5}
ld: {alpha: 1.0, hops: 5}
gnn:
  {name: gamlp, hops: 5, hidden: 512, layers: 4, norm: batch, label_hops: [9], dropout: 0.5,
   batch_size: 50000, lr: 0.001, weight_decay: 0, epochs: 400, patience: null}
blend: false
