# DrugOOD's EC50 molecules, tested on assays that training never saw: CIGA on GIN. A minute on a CPU.
data: {name: drugood, graphs: data/drugood/lbap_core_ec50_assay.json.gz}
gnn: {layers: 3, hidden: 32, pooling: mean, dropout: 0.1, batch_size: 128, lr: 3e-3, epochs: 12, patience: null}
debias: {name: ciga, ratio: 0.8, input: raw}
