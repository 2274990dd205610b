"""examples/python/mrpc.py, on a small model and made-up pairs."""

import re

import pytest
import transformers

from tests.conftest import ROOT
from tests.runtime.python.launching import succeed
from tests.support.jobs import TRAIN


def test_two_ranks_train_as_one_does_on_the_whole_batch(build_dir, tmp_path):
    shape = ROOT / "examples" / "tiny-bert"
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.AutoConfig.from_pretrained(shape, **no_dropout)
    transformers.set_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path / "model")
    transformers.AutoTokenizer.from_pretrained(shape).save_pretrained(tmp_path / "model")
    # The last batch of an epoch has one row, so one rank has none.
    rows = [line.split("\t") for line in TRAIN.read_text().splitlines()[1:18]]
    lines = [f"{int(label == 'bug')}\t{text}\t{label}\n" for text, label in rows]
    (tmp_path / "pairs").write_text("".join(["Quality\t#1 String\t#2 String\n", *lines]))

    def figures(ranks):
        flags = [f"--{name}_file={tmp_path / 'pairs'}" for name in ("train", "eval")]
        flags += [f"--model_name={tmp_path / 'model'}", f"--output_dir={tmp_path / 'out'}"]
        flags += [f"--batch_size={8 // ranks}", "--learning_rate=1e-3"]
        output = succeed(build_dir, ranks, ROOT / "examples/python/mrpc.py", *flags)
        return [float(figure) for figure in re.findall(r"(?:loss|accuracy) ([\d.]+)", output)]

    alone = figures(1)
    assert len(alone) == 10
    assert figures(2) == pytest.approx(alone, abs=1e-4)
    assert transformers.pipeline("text-classification", str(tmp_path / "out"))("a bug")
