"""ShardedOptimizer beside the plain optimizer."""

from tests.runtime.python.launching import pass_on_ranks


def test_on_three_ranks(build_dir, tmp_path):
    pass_on_ranks(build_dir, 3, "sharded_optimizer_ranks.py", tmp_path)
