"""Logits and every gradient of one pass, judged by Transformers."""

import csv
import json
import random
import shutil
import subprocess

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

from tests.support.small_models import ARCHITECTURES, save_small_model

TOLERANCE = 1e-4
KINDS = {
    "classifier": hf.AutoModelForSequenceClassification,
    "pretraining": hf.AutoModelForPreTraining,
    "span": hf.AutoModelForQuestionAnswering,
}
MODELS = [
    (architecture, head)
    for architecture in ARCHITECTURES
    for head in KINDS
    if (architecture, head) != ("distilbert", "pretraining")
]
BERTS = [model for model in MODELS if model[0] != "distilbert"]


def line_of(label, second, ids, predictions=()):
    words = [label, second, *ids, "|", *(word for triple in predictions for word in triple)]
    return " ".join(map(str, words)) + "\n"


@pytest.fixture
def probe(build_dir, tmp_path):
    def run(folder, rows, kernels="host", **settings):
        output = tmp_path / "probe.safetensors"
        if "save" in settings:
            settings["save"].mkdir()
        done = subprocess.run(
            [build_dir / "test-bin" / "model_probe", folder, output, f"kernels={kernels}"]
            + [f"{key}={value}" for key, value in settings.items()],
            input="".join(line_of(*row) for row in rows),
            text=True,
            capture_output=True,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        tensors = safetensors.torch.load(output.read_bytes())
        output.unlink()
        return tensors

    return run


def random_rows():
    """Labels, second segments and ids; with the padding token, and two blocks of queries."""
    rng = random.Random(0)
    return [
        (rng.randrange(3), rng.randint(1, length), [2, *rng.choices(range(30), k=length - 1)])
        for length in (2, 150, 17, 5)
    ]


def masked_rows():
    """Adds positions, ids and weights: repeated, unordered, first, of padding, and none at all."""
    predictions = [
        [(1, 9, 1.0), (1, 4, 0.5), (0, 0, 0.25), (0, 0, 0.0)],
        [(149, 12, 1.0), (3, 0, 0.75), (70, 29, 0.125)],
        [],
        [(2, 5, 0.0), (4, 7, 1.0)],
    ]
    return [
        (label % 2, second, ids, wanted)
        for (label, second, ids), wanted in zip(random_rows(), predictions, strict=True)
    ]


def rows_for(head):
    return masked_rows() if head == "pretraining" else random_rows()


def padded(rows):
    def pad(sequences):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), True)

    return {
        "input_ids": pad(row[2] for row in rows),
        "attention_mask": pad([1] * len(row[2]) for row in rows),
        "token_type_ids": pad([0] * row[1] + [1] * (len(row[2]) - row[1]) for row in rows),
    }


def load_with_head(folder, ours, head="classifier", **options):
    options |= {"num_labels": 3} if head == "classifier" else {}
    model = KINDS[head].from_pretrained(folder, dtype=torch.float32, **options)
    values = {name[5:]: value for name, value in ours.items() if name.startswith("head/")}
    assert not model.load_state_dict(values, strict=False).unexpected_keys
    return model


def outputs_of(model, rows):
    """Each row's logits of every kind, a row at a time."""
    for row in rows:
        encoded = padded([row])
        if model.config.model_type == "distilbert":
            del encoded["token_type_ids"]
        yield [logits[0] for logits in model(**encoded).to_tuple()]


def pretraining_loss(outputs, rows):
    places = [(i, *triple) for i, row in enumerate(rows) for triple in row[3] if triple[2]]
    words = torch.stack([outputs[i][0][position] for i, position, _, _ in places])
    orders = torch.stack([output[1] for output in outputs])
    ids, weights = (torch.tensor([place[i] for place in places]) for i in (2, 3))
    labels = torch.tensor([row[0] for row in rows])
    sums = [
        cross_entropy(words, ids, reduction="none") @ weights,
        weights[words.argmax(1) == ids].sum(),
        cross_entropy(orders, labels, reduction="sum"),
        (orders.argmax(1) == labels).sum(),
    ]
    logits = torch.cat([words.flatten(), orders.flatten()])
    return 2 * sums[0] + sums[2], {"logits": logits, "sums": torch.stack(sums)}


def results_of(model, rows, head="classifier"):
    """What the probe puts out, by autograd."""
    outputs = list(outputs_of(model, rows))
    if head == "pretraining":
        loss, results = pretraining_loss(outputs, rows)
    elif head == "span":
        results = {"logits": torch.cat([torch.stack(output, 1) for output in outputs])}
        loss = -results["logits"].cos().mean(0).sum()
    else:
        results = {"logits": torch.stack([output[0] for output in outputs])}
        loss = cross_entropy(results["logits"], torch.tensor([row[0] for row in rows]))
    loss.backward()
    return results | {f"gradient/{name}": p.grad for name, p in model.named_parameters()}


def assert_same_results(ours, expected):
    assert {name for name in ours if not name.startswith("head/")} == set(expected)
    for name, value in expected.items():
        assert ours[name].shape == value.shape
        error = (ours[name] - value).abs().max()
        assert error <= TOLERANCE, name
        # Many gradients are smaller than the tolerance. A key's bias has none but for rounding.
        assert error <= 2e-3 * value.abs().max() + 1e-6, name


def assert_matches(probe, folder, rows, kernels="host", head="classifier"):
    ours = probe(folder, rows, kernels, head=head)
    assert_same_results(ours, results_of(load_with_head(folder, ours, head), rows, head))


def save_with_head(folder, architecture, head, **changes):
    changes |= {"num_labels": 3} if head == "classifier" else {}
    return save_small_model(folder, architecture, KINDS[head], **changes)


@pytest.mark.parametrize("kernels", ["host", "plain"])
@pytest.mark.parametrize(("architecture", "head"), MODELS)
def test_small_models(probe, tmp_path, architecture, head, kernels):
    folder = save_with_head(tmp_path / "model", architecture, head)
    ours = probe(folder, rows_for(head), kernels, head=head)
    model = KINDS[head].from_pretrained(folder)
    assert_same_results(ours, results_of(model, rows_for(head), head))


@pytest.mark.parametrize("architecture", ["bert", "albert"])
def test_the_pretraining_loss_is_that_of_transformers(probe, tmp_path, architecture):
    """Its own loss takes no weights. One prediction is a hit."""
    folder = save_with_head(tmp_path / "model", architecture, "pretraining")
    model = hf.AutoModelForPreTraining.from_pretrained(folder)
    encoded = padded(random_rows())
    labels = torch.full_like(encoded["input_ids"], -100)
    labels[:, 1] = model(**encoded).prediction_logits[:, 1].argmin(1)
    labels[1, 99] = model(**encoded).prediction_logits[1, 99].argmax()
    rows = [
        (*row[:3], [(i, id, 1) for i, id in enumerate(wanted) if id >= 0])
        for row, wanted in zip(masked_rows(), labels.tolist(), strict=True)
    ]
    order = "next_sentence_label" if architecture == "bert" else "sentence_order_label"
    loss = model(**encoded, labels=labels, **{order: torch.tensor([row[0] for row in rows])}).loss
    sums = probe(folder, rows, head="pretraining")["sums"].tolist()
    assert sums[0] / 5 + sums[2] / 4 == pytest.approx(loss.item(), abs=TOLERANCE)
    assert sums[1] == 1


@pytest.mark.parametrize("head", KINDS)
@pytest.mark.parametrize(("kernels", "bound"), [("bf16", 0.08), ("fp16", 0.01)])
def test_every_head_works_in_half_precision(probe, tmp_path, head, kernels, bound):
    folder = save_with_head(tmp_path / "model", "albert", head)
    make_pre_layer_norm(folder, head)
    exact, ours = (probe(folder, rows_for(head), each, head=head) for each in ("host", kernels))
    assert not ours["logits"].equal(exact["logits"])
    for name, value in exact.items():
        if not name.endswith("key.bias"):
            assert (ours[name] - value).norm() <= bound * value.norm(), name


@pytest.mark.parametrize(
    ("architecture", "kind", "changes"),
    [
        ("bert", hf.AutoModel, {"hidden_act": "relu", "num_hidden_layers": 1}),
        ("bert", hf.AutoModelForMaskedLM, {"pad_token_id": 7, "layer_norm_eps": 1e-3}),
        ("bert", hf.AutoModelForTokenClassification, {"pad_token_id": None}),
        ("distilbert", hf.AutoModel, {"sinusoidal_pos_embds": True}),
        ("albert", hf.AutoModelForPreTraining, {"num_hidden_groups": 2, "inner_group_num": 2}),
    ],
)
def test_other_shapes_and_heads(probe, tmp_path, architecture, kind, changes):
    folder = save_small_model(tmp_path / "model", architecture, kind, num_labels=3, **changes)
    assert_matches(probe, folder, random_rows())


def mrpc_rows(shared_data, folder):
    with open(shared_data / "mrpc" / "dev.tsv", encoding="utf-8-sig") as file:
        table = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:7]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    encoded = [tokenizer(row[3], row[4], return_token_type_ids=True) for row in table]
    return [
        (int(row[0]), each["token_type_ids"].index(1), each["input_ids"])
        for row, each in zip(table, encoded, strict=True)
    ]


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-cased", "distilbert/distilbert-base-uncased"]
)
def test_real_weights(probe, hub_model, shared_data, name):
    folder = hub_model(name)
    assert_matches(probe, folder, mrpc_rows(shared_data, folder))


def test_real_pretraining_head(probe, hub_model, shared_data):
    folder = hub_model("google-bert/bert-base-cased")
    rows = [
        (label, second, [*ids[:3], 103, *ids[4:]], [(3, ids[3], 0.125)])
        for label, second, ids in mrpc_rows(shared_data, folder)[:2]
    ]
    model = hf.AutoModelForPreTraining.from_pretrained(folder)
    ours = probe(folder, rows, head="pretraining")
    assert_same_results(ours, results_of(model, rows, "pretraining"))


def test_albert_base_with_random_weights(probe, shared_data, tmp_path):
    torch.manual_seed(0)
    config = hf.AlbertConfig.from_pretrained(shared_data / "albert")
    hf.AlbertModel(config).save_pretrained(tmp_path / "model")
    shutil.copy(shared_data / "albert" / "spiece.model", tmp_path / "model")
    assert_matches(probe, tmp_path / "model", mrpc_rows(shared_data, tmp_path / "model"))


def test_albert_base_with_real_weights(probe, hub_model, shared_data):
    """These weights magnify rounding: in fp32, Transformers is itself 1e-3 from its own fp64.

    So the tolerance is held in fp64, and in fp32 Halay may err only as Transformers does.
    """
    name = "albert/albert-base-v2"
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors", etag_timeout=10)
    except (OSError, huggingface_hub.errors.HfHubHTTPError):
        pytest.skip(f"needs {name}, which not every mirror of the hub has")
    folder = hub_model(name)
    rows = mrpc_rows(shared_data, folder)
    ours = probe(folder, rows)
    theirs, exact = (
        results_of(model, rows)
        for model in (load_with_head(folder, ours), load_with_head(folder, ours).double())
    )
    assert_same_results(probe(folder, rows, "fp64"), exact)
    their_error = max((theirs[name] - exact[name]).abs().max() for name in exact)
    for name, value in exact.items():
        allowed = TOLERANCE if name == "logits" else max(TOLERANCE, 5 * their_error)
        assert (ours[name] - value).abs().max() <= allowed, name


def derive_key(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def row_mask(key, columns, rate):
    bits = np.arange(columns, dtype=np.uint32) * 0x9E3779B9 + key % 2**32
    bits = (bits ^ bits >> 16) * 0x21F0AAAD
    bits = ((bits ^ bits >> 15) + (key >> 32)) * 0x735A2D97
    return ((bits ^ bits >> 15) >= int(rate * 2**32)) / (1 - rate)


@pytest.mark.parametrize(("architecture", "head"), MODELS)
def test_dropout_has_the_places_and_rates_of_transformers(
    probe, tmp_path, monkeypatch, architecture, head
):
    """Transformers decides where dropout happens and at what rate, and is given Halay's draws."""
    folder = save_with_head(tmp_path / "model", architecture, head)
    rows = rows_for(head)
    ours = probe(folder, rows, dropout="on", head=head)
    model = load_with_head(folder, ours, head, attn_implementation="eager").train()
    layers = model.config.num_hidden_layers
    in_layer = {"bert": [0, 1, 2], "distilbert": [0, 2], "albert": [0, 1]}[architecture]
    sites = [(0, 0), *((i + 1, j) for i in range(layers) for j in in_layer)]
    if head == "classifier" or (architecture, head) in [
        ("albert", "pretraining"),
        ("distilbert", "span"),
    ]:
        sites.append((layers + 1, 0))
    calls = [(number, derive_key(*site)) for number in range(len(rows)) for site in sites]

    def dropout(x, p, training=True, inplace=False):
        number, site = calls.pop(0)
        heads, tokens, columns = (1, 1, *x.shape)[-3:]
        keys = [derive_key(derive_key(number, token), site) for token in range(tokens)]
        mask = [[row_mask(derive_key(key, h), columns, p) for key in keys] for h in range(heads)]
        return x * torch.tensor(np.array(mask), dtype=x.dtype).view_as(x)

    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    expected = results_of(model, rows, head)
    assert not calls
    assert_same_results(ours, expected)


def change_config(folder, changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def change_weights(folder, change):
    file = folder / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    change(tensors)
    file.unlink()  # A model that was loaded from it still maps it.
    safetensors.torch.save_file(tensors, file, {"format": "pt"})


def rewire(layer, heads):
    """Makes a layer of Transformers' compute x + f(norm(x)), without a mask."""
    bert = hasattr(layer, "intermediate")
    inputs = layer.attention.self if bert else layer.attention
    output = layer.attention.output if bert else layer.attention

    def attend(x):
        split = (
            linear(x).unflatten(2, (heads, -1)).transpose(1, 2)
            for linear in (inputs.query, inputs.key, inputs.value)
        )
        context = torch.nn.functional.scaled_dot_product_attention(*split)
        return output.dense(context.transpose(1, 2).flatten(2))

    def forward(x, *_, **__):
        x = x + attend(output.LayerNorm(x))
        if bert:
            return x + layer.output.dense(layer.intermediate(layer.output.LayerNorm(x)))
        return x + layer.ffn_output(layer.activation(layer.ffn(layer.full_layer_layer_norm(x))))

    layer.forward = forward


def make_pre_layer_norm(folder, head):
    """Turns the folder into one of a pre-layer-norm model, and returns that model in PyTorch."""
    model = KINDS[head].from_pretrained(folder)
    config, encoder = model.config, model.base_model.encoder
    for layer in encoder.modules():
        if type(layer).__name__ in ("BertLayer", "AlbertLayer"):
            rewire(layer, config.num_attention_heads)
    norm = encoder.final_layer_norm = torch.nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
    torch.nn.init.normal_(norm.weight, 1, 0.1)
    torch.nn.init.normal_(norm.bias, 0, 0.1)
    encoder.register_forward_hook(lambda _, __, output: type(output)(norm(output[0])))

    prefix = f"{config.model_type}.encoder.final_layer_norm."
    change_weights(folder, lambda tensors: tensors.update(norm.state_dict(prefix=prefix)))
    change_config(folder, {"model_type": f"halay-pre-layer-norm-{config.model_type}"})
    return model


@pytest.mark.parametrize(("architecture", "head"), BERTS)
def test_pre_layer_norm(probe, tmp_path, architecture, head):
    folder, saved = save_with_head(tmp_path / "model", architecture, head), tmp_path / "saved"
    expected = results_of(make_pre_layer_norm(folder, head), rows_for(head), head)
    assert_same_results(probe(folder, rows_for(head), head=head, save=saved), expected)
    assert_same_results(probe(saved, rows_for(head), "plain", head=head), expected)


@pytest.mark.parametrize("architecture", ["bert", "albert"])
def test_transformers_refuses_a_pre_layer_norm_model(probe, tmp_path, architecture):
    folder, saved = save_with_head(tmp_path / "model", architecture, "span"), tmp_path / "saved"
    model = make_pre_layer_norm(folder, "span")
    probe(folder, [], head="span", save=saved)
    with pytest.raises(ValueError, match="pre-layer-norm"):
        hf.AutoModel.from_pretrained(saved)
    for kind in (type(model), type(model.base_model)):
        with pytest.raises(KeyError, match="pre-layer-norm"):
            kind.from_pretrained(saved, ignore_mismatched_sizes=True)
        with pytest.raises(RuntimeError, match="mismatch"):
            kind.from_pretrained(saved, config=model.config)


@pytest.mark.parametrize(("architecture", "head"), MODELS)
def test_transformers_loads_what_was_saved(probe, tmp_path, architecture, head):
    """From a classifier with other labels, so the head is fresh and their number must go."""
    folder, saved = tmp_path / "model", tmp_path / "saved"
    save_small_model(folder, architecture, hf.AutoModelForTokenClassification, num_labels=5)
    ours = probe(folder, rows_for(head), head=head, save=saved)
    model, report = KINDS[head].from_pretrained(saved, output_loading_info=True)
    assert not any(report.values())
    assert model.config.architectures == [type(model).__name__]
    assert_same_results(ours, results_of(model, rows_for(head), head))
    if head == "pretraining":
        masked, report = hf.AutoModelForMaskedLM.from_pretrained(saved, output_loading_info=True)
        assert not report["missing_keys"]
        assert masked.get_output_embeddings().weight.equal(model.get_output_embeddings().weight)


@pytest.mark.parametrize(
    ("architecture", "head"), [("bert", "cls.predictions"), ("albert", "predictions")]
)
def test_tied_tensors_may_have_the_decoders_names(probe, tmp_path, architecture, head):
    folder = save_with_head(tmp_path / "model", architecture, "pretraining")
    expected = results_of(
        KINDS["pretraining"].from_pretrained(folder), masked_rows(), "pretraining"
    )

    def rename(tensors):
        words = tensors.pop(f"{architecture}.embeddings.word_embeddings.weight")
        tensors[f"{head}.decoder.weight"] = words
        tensors[f"{head}.decoder.bias"] = tensors.pop(f"{head}.bias")

    change_weights(folder, rename)
    assert_same_results(probe(folder, masked_rows(), head="pretraining"), expected)


def test_what_cannot_be_pretrained_is_refused(probe, tmp_path):
    untied = save_with_head(tmp_path / "untied", "bert", "pretraining", tie_word_embeddings=False)
    with pytest.raises(RuntimeError, match='"tie_word_embeddings" is false'):
        probe(untied, [], head="pretraining")
    with pytest.raises(RuntimeError, match="not DistilBERT"):
        probe(save_small_model(tmp_path / "model", "distilbert"), [], head="pretraining")


@pytest.mark.parametrize("name", ["bert-base", "albert-base"])
def test_built_in_shapes_are_the_hubs(build_dir, hub_model, shared_data, tmp_path, name):
    subprocess.run([build_dir / "test-bin" / "model_probe", tmp_path], check=True)
    theirs = shared_data / "albert"
    if name == "bert-base":
        theirs = hub_model("google-bert/bert-base-uncased", weights=False)
    ours, theirs = (hf.AutoConfig.from_pretrained(folder) for folder in (tmp_path / name, theirs))
    assert type(ours) is type(theirs)
    provenance = {"architectures", "dtype", "_name_or_path", "transformers_version"}
    for key in type(ours)().to_dict().keys() - provenance:
        assert getattr(ours, key, None) == getattr(theirs, key, None), key


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "roberta"}, '"model_type" is "roberta"'),
        ({"hidden_act": "swish"}, '"hidden_act" is "swish"'),
        ({"position_embedding_type": "relative_key"}, "absolute only"),
        ({"is_decoder": True}, "encoders only"),
        ({"hidden_size": "36"}, "expected a whole number"),
        ({"num_attention_heads": 5}, "does not divide into 5 heads"),
        ({"num_hidden_layers": 3}, "the weights lack bert.encoder.layer.2"),
        ({"intermediate_size": 51}, r"shape \[50, 36\], but config.json calls for \[51, 36\]"),
        ({"id2label": {"0": "a", "2": "b"}}, "no name for 1"),
        ({"id2label": None, "num_labels": 2**24}, "labels need an id2label"),
        ({"halay_format_version": 2}, "a newer release"),
    ],
)
def test_what_would_be_misread_is_refused(probe, tmp_path, changes, message):
    folder = save_small_model(tmp_path / "model", "bert", num_labels=3)
    change_config(folder, changes)
    with pytest.raises(RuntimeError, match=message):
        probe(folder, random_rows())
