# The published LD run on ogbn-arxiv: DeBERTa and RevGAT. Needs a GPU.
data: {name: ogbn-arxiv}
encoder:
  {name: microsoft/deberta-base, max_length: 512, tune_embeddings: true,
   epochs: 4, lr: 2e-5, batch_size: 36, warmup: 0.15, dropout: 0.4, top_layers: all, patience: null, int8: false}
rounds: 1
pseudo_labels: {temperature: 0.1, weight: 0.5, nodes: all}
ld: {alpha: 0.5, hops: 3}
gnn:
  {name: revgat, layers: 3, heads: 3, hidden: 768, dropout: 0.75, input_dropout: 0.25, edge_dropout: 0.3,
   embedding_dropout: 0.4, clip: 1, validate_every: 3,  # the authors' 300 epochs have three steps each
   optimizer: rmsprop, lr: 0.002, warmup_steps: 50, weight_decay: 0, epochs: 900, patience: null}
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
