from lmgnn.benchmarks.memory import encoder_memory, revgat_memory


def test_depth_costs_memory_under_joint_but_not_under_ld():
    shallow, deep = encoder_memory(depths=(1, 3), nodes=5000)
    assert deep["ld MB"] < 1.1 * shallow["ld MB"]
    assert deep["joint MB"] > 10 * shallow["joint MB"]


def test_depth_costs_memory_with_stored_activations_but_not_in_revgat():
    shallow, deep = revgat_memory(depths=(3, 8), nodes=2000)
    assert deep["reversible MB"] < 1.15 * shallow["reversible MB"]
    assert deep["stored MB"] > 2 * shallow["stored MB"]
