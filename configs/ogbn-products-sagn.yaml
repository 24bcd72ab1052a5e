# The published LD run on ogbn-products: BERT and SAGN with SCR. Needs a GPU.
data: {name: ogbn-products}
encoder:
  {name: google-bert/bert-base-uncased, max_length: 512, tune_embeddings: true,
   epochs: 1, lr: 2e-5, batch_size: 144, warmup: 0.2, dropout: 0.2, top_layers: all, patience: null, int8: false}
rounds: 2
pseudo_labels: {temperature: 0.1, weight: 0.8, nodes: all}
ld: {alpha: 1.0, hops: 1}
gnn:
  {name: sagn, hops: 3, hidden: 256, layers: 1, norm: batch, label_hops: [9], label_layers: 4, label_dropout: 0.5,
   dropout: 0.5, input_dropout: 0.2, attention_dropout: 0.4,
   batch_size: 50000, lr: 0.001, lr_decay: true, clip: 1, weight_decay: 0, epochs: 1000, patience: null}
scr: {weight: 0.02, start: 1000}
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
