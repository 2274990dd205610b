"""Saving, stopping, resuming and exporting, with real jobs."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.conftest import ROOT
from tests.support.jobs import STORED_MODEL, TRAIN, ranks_under, start_worker
from tests.support.records import random_examples, write_records
from tests.tools.helpers import DEADLINE, eventually

TINY_BERT = ROOT / "examples" / "tiny-bert"
STORED = ROOT / "tests" / "fixtures" / "checkpoint-v1"
MANIFEST = "halay-checkpoint.json"
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "/nonexistent"}
ENDLESS = 10**6
# Within the warm-up the rate depends on the step, and not on how many there will be.
RISING = {"warmup_steps": 10**5, "learning_rate": 30}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    """The flags of a small run of each task, with dropout."""
    records = tmp_path_factory.mktemp("records")
    for seed in range(3):
        write_records(records / f"{seed}.tfrecord", random_examples(17, 16, 4, 887, seed))
    both = RISING | {"model_name": TINY_BERT, "random_init": True, "max_seq_length": 16}
    both |= {"train_batch_size": 3, "dropout": 0.1}
    return {
        "classify": both | {"train_file": TRAIN},
        "pretrain": both | {"train_dir": records, "max_predictions_per_seq": 4, "run_name": "r"},
    }


@pytest.fixture
def train(worker, usual, tmp_path):
    def run(task="classify", out="out", code=0, **flags):
        done = worker(task, **(usual[task] | {"output_dir": tmp_path / out} | flags), env=OFFLINE)
        assert done.code == code, done.stderr
        return done

    return run


@pytest.fixture
def endless(build_dir, usual, tmp_path):
    """A job on two ranks that has trained for some steps, and would go on."""

    @contextlib.contextmanager
    def start(task="classify", **flags):
        flags = usual[task] | {"output_dir": tmp_path / "out", "max_steps": ENDLESS} | flags
        log = tmp_path / "out" / "metrics.jsonl"
        with start_worker(build_dir, [task], flags | {"log_frequency": 0}, 2, OFFLINE) as job:
            try:
                eventually(lambda: job.poll() or (log.exists() and log.read_text().count("\n") > 5))
                assert job.poll() is None, job.stderr.read()
                yield job
            finally:
                job.kill()

    return start


@pytest.fixture
def export(worker, tmp_path):
    def run(path, code=0, **flags):
        flags |= {"checkpoint_path": path, "output_dir": tmp_path / "export"}
        done = worker("export", env=OFFLINE, **flags)
        assert done.code == code, done.stderr
        return done

    return run


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out" / "checkpoints"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def steps_in(folder):
    return sorted(int(path.name.rpartition("step")[2]) for path in folder.glob("[!.]*"))


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_state(checkpoint):
    """Joins the shards as docs/checkpoints.md describes them, with safetensors' own reader."""
    manifest = json.loads((checkpoint / MANIFEST).read_text())
    parts = defaultdict(dict)
    for rank in manifest["ranks"]:
        for entry, values in safetensors.numpy.load_file(
            checkpoint / rank["shard"]["name"]
        ).items():
            key, _, offset = entry.rpartition("/")
            parts[key][int(offset)] = values
    shapes = {tensor["name"]: tensor["shape"] for tensor in manifest["tensors"]}
    assert len(parts) == 3 * len(shapes)
    return {
        key: np.concatenate([found[at] for at in sorted(found)]).reshape(shapes[key.split("/")[1]])
        for key, found in parts.items()
    }


def assert_same_course(resumed, unbroken):
    assert resumed.weights_hash == unbroken.weights_hash
    for metric in ("step", "loss", "learning_rate", "grad_norm"):
        assert [s.get(metric) for s in resumed.steps] == [s.get(metric) for s in unbroken.steps]


FP16 = {"mixed_precision": "fp16", "initial_loss_scale": 2**19, "loss_scale_window": 3}


@pytest.mark.parametrize(
    ("task", "flags"), [("classify", FP16 | {"zero_stage": 0}), ("pretrain", {})]
)
def test_killed_and_resumed_equals_unbroken(endless, train, folder, task, flags):
    with endless(task, checkpoint_frequency=2, **flags) as job:
        os.kill(ranks_under(job.pid)[1], signal.SIGKILL)
        job.communicate(timeout=DEADLINE)
    for checkpoint in folder.glob("[!.]*"):
        read_state(checkpoint)
    last = steps_in(folder)[-1]
    flags = flags | {"ranks": 2, "max_steps": last + 8}
    resumed = train(task, resume=True, **flags)
    assert f"resuming after step {last} " in resumed.stderr
    unbroken = train(task, "unbroken", checkpoint_frequency=0, **flags)
    assert_same_course(resumed, unbroken)
    assert not list(folder.glob(".*"))
    if "mixed_precision" in flags:
        assert resumed.each("loss_scale") == unbroken.each("loss_scale")
        assert len(set(resumed.each("loss_scale")[last:])) > 1


@pytest.mark.parametrize("task", ["classify", "pretrain"])
def test_four_ranks_resume_on_fewer(train, tmp_path, task):
    flags = {"dropout": 0, "max_steps": 8, "checkpoint_frequency": 4}
    four = train(task, ranks=4, train_batch_size=3, **flags)
    (middle,) = four.folder.glob("checkpoints/*step4")
    (end,) = four.folder.glob("checkpoints/*step8")
    for ranks, stage in [(1, 1), (2, 0), (3, 1)]:
        shutil.copytree(middle, tmp_path / str(ranks) / "checkpoints" / middle.name)
        layout = {"ranks": ranks, "train_batch_size": 12 // ranks, "zero_stage": stage}
        fewer = train(task, str(ranks), resume=True, **layout, **flags)
        assert fewer.each("step") == [5, 6, 7, 8]
        assert fewer.each("loss") == pytest.approx(four.each("loss")[4:], abs=1e-4)
        # Losses hardly depend on the squares, which a misplaced moment would change.
        state = read_state(fewer.folder / "checkpoints" / end.name)
        for key, values in read_state(end).items():
            if key.startswith("mean_squares/"):
                np.testing.assert_allclose(state[key], values, rtol=0.02, atol=1e-12, err_msg=key)


def coordinator_beside(worker_pid):
    supervisor = re.search(r"PPid:\s+(\d+)", Path(f"/proc/{worker_pid}/status").read_text())[1]
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    return next(int(p) for p in children if "halay-coord" in Path(f"/proc/{p}/comm").read_text())


@pytest.mark.parametrize(
    ("task", "target"), [("classify", "launcher"), ("pretrain", "rank"), ("pretrain", "everyone")]
)
def test_sigterm_saves_and_exits(endless, train, folder, task, target):
    with endless(task, checkpoint_frequency=ENDLESS) as job:
        workers = ranks_under(job.pid)
        everyone = [coordinator_beside(workers[0]), *workers.values(), job.pid]
        for pid in {"launcher": [job.pid], "rank": [workers[1]], "everyone": everyone}[target]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        _, stderr = job.communicate(timeout=DEADLINE)
    assert job.returncode == 143, stderr
    (saved,) = folder.iterdir()
    (last,) = steps_in(folder)
    ending = f"halay: stopped by SIGTERM after step {last}; --resume goes on from {saved}\n"
    assert stderr.endswith(ending)
    assert stderr.count("SIGTERM") == 1
    read_state(saved)
    if target == "rank":  # The way of the signal makes no difference to what is saved.
        flags = {"ranks": 2, "max_steps": last + 2}
        assert_same_course(train(task, resume=True, **flags), train(task, "unbroken", **flags))


@pytest.mark.parametrize("target", ["launcher", "everyone"])
def test_sigterm_abandons_an_evaluation(build_dir, usual, folder, tmp_path, target):
    header, *rows = TRAIN.read_text().splitlines(keepends=True)
    endless_file = tmp_path / "eval.tsv"
    endless_file.write_text(header + "".join(rows) * (200_000 // len(rows)))
    flags = usual["classify"] | {"output_dir": tmp_path / "out", "max_steps": ENDLESS}
    flags |= {"eval_file": endless_file, "eval_batch_size": 1, "validation_frequency": 3}
    with start_worker(build_dir, ["classify"], flags, 2, OFFLINE) as job:
        try:
            assert any("evaluating" in line for line in job.stderr)
            workers = ranks_under(job.pid)
            everyone = [*workers.values(), coordinator_beside(workers[0]), job.pid]
            for pid in everyone if target == "everyone" else [job.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            _, stderr = job.communicate(timeout=1200)
        finally:
            job.kill()
    assert job.returncode == 143, stderr
    assert steps_in(folder) == [3]
    assert '"eval"' not in (tmp_path / "out" / "metrics.jsonl").read_text()


def test_other_rows_of_the_same_number_are_refused(train, tmp_path):
    train(max_steps=1)
    header, *rows = TRAIN.read_text().splitlines(keepends=True)
    (tmp_path / "other.tsv").write_text(header + "".join(reversed(rows)))
    done = train(max_steps=1, resume=True, train_file=tmp_path / "other.tsv", code=2)
    assert "their checksum was" in done.stderr


def test_a_failed_write_stops_the_job_and_leaves_the_last_checkpoint(endless, folder):
    with endless(checkpoint_frequency=2, keep_checkpoints=1) as job:
        resource.prlimit(ranks_under(job.pid)[1], resource.RLIMIT_FSIZE, (100_000, 100_000))
        _, stderr = job.communicate(timeout=DEADLINE)
    assert job.returncode == 1
    (cause,) = re.findall(r"cannot save .*", stderr)
    assert cause.endswith("rank-00001.safetensors: File too large")
    (kept,) = folder.iterdir()
    assert f"step{steps_in(folder)[0] + 2}: " in cause
    read_state(kept)


def test_damaged_checkpoints_are_passed_over(train, export, folder):
    flags = {"ranks": 2, "max_steps": 6, "checkpoint_frequency": 1}
    whole = train(**flags).weights_hash
    shard = folder / "step6" / "rank-00001.safetensors"
    flipped = bytearray(shard.read_bytes())
    flipped[-5] ^= 1
    shard.write_bytes(flipped)
    os.truncate(folder / "step5" / "rank-00000.safetensors", 5000)
    os.truncate(folder / "step4" / MANIFEST, 100)
    (folder / "step3" / "tokenizer.json").unlink()
    causes = ["step6: .*checksum", "step5: .*has 5000 bytes", "step4: .*JSON", "step3: .*tokenizer"]

    assert "checksum" in export(folder / "step6", code=2).stderr
    exported, resumed = export(folder), train(resume=True, **flags)
    for done in (exported, resumed):
        assert all(re.search(f"passing over {cause}", done.stderr) for cause in causes)
        assert str(folder / "step2") in done.stderr
    assert resumed.weights_hash == whole
    assert names_in(folder) == [f"step{step}" for step in range(1, 7)]
    assert "passing over" not in export(folder).stderr

    for checkpoint in folder.iterdir():
        (checkpoint / "rank-00000.safetensors").unlink()
    assert "no checkpoint of this run is whole" in train(resume=True, code=2, **flags).stderr


def test_runs_share_a_folder_and_keep_their_last(train, export, tmp_path):
    shared = tmp_path / "shared"
    flags = {"checkpoint_dir": shared, "checkpoint_frequency": 1, "keep_checkpoints": 2}
    train("pretrain", run_name="a", max_steps=3, **flags)
    train("pretrain", run_name="a-step3", max_steps=5, **flags)
    resumed = train("pretrain", run_name="a", max_steps=4, resume=True, **flags)
    assert "resuming after step 3 " in resumed.stderr
    assert names_in(shared) == ["a-step3", "a-step3-step4", "a-step3-step5", "a-step4"]
    listing = export(shared, code=2).stderr
    assert listing.split()[-2:] == [str(shared / "a-step3-step5"), str(shared / "a-step4")]


def test_a_run_started_afresh_is_the_one_to_resume(train, folder):
    train(max_steps=4, checkpoint_frequency=2)
    train(max_steps=2, checkpoint_frequency=1, keep_checkpoints=1)
    assert names_in(folder) == ["step2", "step4"]
    assert "resuming after step 2 " in train(max_steps=3, resume=True).stderr


def test_a_made_up_name_survives(train, folder):
    train("pretrain", run_name=None, max_steps=1, ranks=2, resume=True)
    (first,) = names_in(folder)
    train("pretrain", run_name=None, max_steps=2, train_batch_size=6, resume=True)
    assert "2ranks" in first
    assert names_in(folder) == [first, first.replace("step1", "step2")]


def test_resuming_a_finished_run_changes_nothing(train, folder):
    first = train(max_steps=3)
    before = first.each("loss"), files_of(first.folder / "model"), files_of(folder / "step3")
    again = train(max_steps=3, resume=True)
    after = again.each("loss"), files_of(again.folder / "model"), files_of(folder / "step3")
    assert before == after


def test_hosts_without_a_common_file_system(train, export, tmp_path):
    """Each rank has a working directory of its own, under which the output folder lies."""
    script = 'mkdir "$0/$HALAY_RANK" && cd "$0/$HALAY_RANK" && exec "$@"'
    flags = {"max_steps": 2, "checkpoint_frequency": 1, "keep_checkpoints": 1}
    train(ranks=2, wrapper=["sh", "-c", script, tmp_path], output_dir="out", **flags)
    for rank in (0, 1):
        part = tmp_path / str(rank) / "out" / "checkpoints"
        assert names_in(part) == ["step2"]
        assert f"lacks the file of rank {1 - rank} of 2" in export(part, code=2).stderr
        shutil.copytree(part, tmp_path / "merged", dirs_exist_ok=True)
    exported = export(tmp_path / "merged")
    assert files_of(exported.folder / "model") == files_of(tmp_path / "0" / "out" / "model")


@pytest.mark.parametrize(
    ("task", "kind"),
    [("classify", "AutoModelForSequenceClassification"), ("pretrain", "AutoModelForPreTraining")],
)
def test_export_is_the_runs_model(train, export, task, kind):
    import transformers as hf

    trained = train(task, ranks=3, max_steps=2)
    model = export(trained.folder).folder / "model"
    assert files_of(model) == files_of(trained.folder / "model")
    loaded, report = getattr(hf, kind).from_pretrained(model, output_loading_info=True)
    assert not any(report.values()), report
    (checkpoint,) = trained.folder.glob("checkpoints/*")
    state = read_state(checkpoint)
    for name, parameter in loaded.named_parameters():
        np.testing.assert_array_equal(parameter.detach().numpy(), state[f"values/{name}"])

    start = {"random_init": None, "max_steps": 2}
    direct = train(out="direct", model_name=checkpoint, **start)
    assert_same_course(direct, train(out="exported", model_name=model, **start))


def test_export_of_a_run_without_a_tokenizer(train, export):
    builtin = {"model_name": None, "random_init": None, "model_size": "tiny"}
    trained = train("pretrain", max_steps=1, pre_layer_norm=True, **builtin)
    bare = export(trained.folder)
    assert "without a tokenizer" in bare.stderr
    # That includes the shapes which keep Transformers from misreading such a model.
    assert files_of(bare.folder / "model") == files_of(trained.folder / "model")
    export(trained.folder, tokenizer=TINY_BERT / "vocab.txt")
    assert (bare.folder / "model" / "tokenizer.json").exists()


def test_export_takes_the_hubs_tokenizer(worker, usual, hub_model, tmp_path):
    import transformers as hf

    theirs = hf.AutoTokenizer.from_pretrained(hub_model("albert/albert-base-v2", weights=False))
    flags = usual["pretrain"] | {"model_name": None, "random_init": None, "model_size": "tiny"}
    trained = worker("pretrain", filesystem_prefix=tmp_path, max_steps=1, env=OFFLINE, **flags)
    assert trained.code == 0, trained.stderr
    done = worker("export", checkpoint_path=tmp_path / "checkpoints/default", output_dir=tmp_path)
    assert done.code == 0, done.stderr
    ours = hf.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert ours("Saved and exported.").input_ids == theirs("Saved and exported.").input_ids


def test_pretraining_names_the_tokenizer_that_it_chose(worker, usual, hub_model, tmp_path):
    hub_model("albert/albert-base-v2", weights=False)
    flags = usual["pretrain"] | {"model_name": None, "random_init": None, "model_size": "tiny"}
    done = worker("pretrain", output_dir=tmp_path, max_steps=1, **flags)
    assert done.code == 0, done.stderr
    assert "tokenizer: that of albert/albert-base-v2" in done.stderr


def test_export_refuses_what_does_not_fit(export, tmp_path):
    assert "there is no checkpoint" in export(STORED_MODEL, code=2).stderr
    assert "has 887 tokens" in export(STORED / "step2", code=2, tokenizer=TINY_BERT).stderr
    assert not (tmp_path / "export").exists()


# The run of the stored checkpoint, which two ranks wrote with half of this batch each.
STORED_RUN = {"model_name": STORED_MODEL, "random_init": None, "train_batch_size": 4}
STORED_RUN |= {"train_file": STORED / "train.tsv", "max_steps": 5, "dropout": 0}


def test_version_1_stays_readable(train, export, folder):
    shutil.copytree(STORED / "step2", folder / "step2")
    resumed = train(resume=True, **STORED_RUN)
    assert resumed.each("step") == [3, 4, 5]
    unbroken = train(out="unbroken", **STORED_RUN)
    assert resumed.each("loss") == pytest.approx(unbroken.each("loss")[2:], abs=1e-5)
    state = read_state(STORED / "step2")
    weights = safetensors.numpy.load_file(export(STORED).folder / "model" / "model.safetensors")
    assert 3 * len(weights) == len(state)
    for name, values in weights.items():
        np.testing.assert_array_equal(values, state[f"values/{name}"])


def test_a_later_version_is_refused_and_not_passed_over(train, export, folder):
    shutil.copytree(STORED / "step2", folder / "step2")
    later = shutil.copytree(STORED / "step2", folder / "step3") / MANIFEST
    later.write_text(json.dumps({"version": 2, "run": json.loads(later.read_text())["run"]}))
    for done in (train(resume=True, code=2, **STORED_RUN), export(folder, code=2)):
        assert "has checkpoint version 2" in done.stderr
