# LD on ogbn-papers100M: MiniLM and GAMLP, predicting for the labelled papers. Needs GPUs. It is not tuned.
data: {name: ogbn-papers100M}
encoder: {name: sentence-transformers/all-MiniLM-L6-v2, max_length: 256, top_layers: all, lr: 5e-5, batch_size: 1024}
rounds: 1
gnn: {name: gamlp, hops: 6, hidden: 1024, layers: 4, norm: batch, label_hops: [9], batch_size: 8192, epochs: 200}
blend: false
gpus_per_worker: 1
cpus_per_worker: 4
wait_seconds: 1800  # a cluster may have to start machines
