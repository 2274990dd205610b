"""SyncBatchNorm beside plain batch normalization."""

from tests.runtime.python.launching import pass_on_ranks


def test_on_three_ranks(build_dir, tmp_path):
    pass_on_ranks(build_dir, 3, "sync_batch_norm_ranks.py", tmp_path)
