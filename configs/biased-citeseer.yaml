# CiteSeer with 20 labels a class, drawn with a heavy bias: a GCN with DGNN's DVD. Seconds on a CPU.
data: {name: citeseer, selection_bias: heavy, isolate_held_out: true}
gnn: {name: gcn, hidden: 32, norm: none, input_dropout: 0.5, optimizer: adam, lr: 0.01, weight_decay: 1e-3,
      fanout: 200, eval_fanout: 200, epochs: 200, patience: null}
debias: {name: dvd}
blend: false
