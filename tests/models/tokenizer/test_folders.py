"""Which of a folder's files count, saving, and damaged files."""

import copy
import json
import random
import shutil
import subprocess

import pytest
from tokenizers import AddedToken

from tests.models.tokenizer.samples import (
    AWKWARD,
    random_texts,
    small_pieces,
    small_vocabulary,
    unigram_json,
    word_piece_json,
)

WORDS = ["<e>", "<E>", "<ent>", "<l>", "<r>", "New York", "new  york", "covid", "Covid", "fox"]
TEXTS = AWKWARD + random_texts(300, extra=WORDS * 3)
CASES = TEXTS + list(zip(AWKWARD, reversed(AWKWARD), strict=True))

ADDED = [
    AddedToken("Covid"),
    AddedToken("New York"),
    AddedToken("<E>", normalized=False),
    AddedToken("<ent>", special=True),
    AddedToken("fox", single_word=True),
    AddedToken("<l>", lstrip=True),
    AddedToken("<r>", rstrip=True, normalized=False),
]
PLAIN = {"tokenizer.json": word_piece_json()}
WITH_ADDED = {"tokenizer.json": word_piece_json(added=ADDED)}
UNIGRAM = unigram_json((c, -2.5) for c in "▁abcdefghijklmnop")
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
DECODER = {"900": {"content": "<e>", "special": True}, "800": {"content": "covid"}}


def stored_truncation(direction):
    limits = {"max_length": 5, "strategy": "OnlyFirst", "stride": 0, "direction": direction}
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    return {"tokenizer.json": word_piece_json() | {"truncation": limits, "padding": padding}}


# Each is the files beside a vocab.txt, and tokenizer_config.json.
FOLDERS = {
    "only vocab.txt": ({}, {}),
    "distilbert": ({"config.json": {"model_type": "distilbert"}}, {}),
    "CRLF and trailing spaces": ({"vocab.txt": small_vocabulary().replace(b"\n", b" \r\n")}, {}),
    "blank and repeated lines": ({"vocab.txt": b"\n" + small_vocabulary() + b"the\nz\n\n\n"}, {}),
    "no [MASK] in the vocabulary": (
        {"vocab.txt": small_vocabulary().replace(b"[MASK]\n", b"")},
        {},
    ),
    "cased tokenizer.json alone is lower-cased": (PLAIN, {}),
    "tokenizer.json beats vocab.txt": (
        {"tokenizer.json": word_piece_json(small_pieces()[::-1], max_input_chars_per_word=3)},
        {"do_lower_case": False},
    ),
    "stored truncation and padding": (stored_truncation("Right"), {}),
    "stored truncation from the left": (stored_truncation("Left"), {}),
    "class named in config.json": (
        {"config.json": {"model_type": "albert", "tokenizer_class": "BertTokenizer"}},
        {},
    ),
    "class beats model type": (
        {"config.json": {"model_type": "albert"}},
        {"tokenizer_class": "DistilBertTokenizerFast"},
    ),
    "added in tokenizer.json": (WITH_ADDED, {}),
    "added in tokenizer.json, cased": (WITH_ADDED, {"do_lower_case": False}),
    "added_tokens.json": (
        {"added_tokens.json": {"Covid": 902, "<E>": 901, "<ent>": 900}},
        {"additional_special_tokens": ["<E>", "<l>"]},
    ),
    "added_tokens_decoder beats the other files": (
        WITH_ADDED
        | {"added_tokens.json": {"<l>": 900}, "special_tokens_map.json": {"cls_token": "<r>"}},
        {"added_tokens_decoder": DECODER},
    ),
    "special_tokens_map.json beats tokenizer_config.json": (
        {
            "special_tokens_map.json": {
                "cls_token": {"content": "<e>", "lstrip": True},
                "unk_token": "the",
                "additional_special_tokens": ["<l>"],
            }
        },
        {"cls_token": "<E>", "sep_token": "<r>"},
    ),
    "special tokens as objects": (
        {},
        {"mask_token": {"__type": "AddedToken", "content": "[MASK]", "normalized": True}},
    ),
    "no mask token": ({}, {"mask_token": None}),
    "a role of its own": ({}, {"entity_token": "<ent>", "extra_special_tokens": ["<e>"]}),
    "roles in extra_special_tokens": ({}, {"extra_special_tokens": {"entity_token": "<ent>"}}),
    "split special tokens": (WITH_ADDED, {"split_special_tokens": True}),
    "generic class": (WITH_ADDED, GENERIC | {"do_lower_case": True}),
    "generic class with more tokens": (WITH_ADDED, GENERIC | {"added_tokens_decoder": DECODER}),
    "generic class with other limits": (
        {
            "tokenizer.json": word_piece_json(
                continuing_subword_prefix="", max_input_chars_per_word=5
            )
        },
        GENERIC,
    ),
    "generic Unigram": ({"tokenizer.json": UNIGRAM}, GENERIC | {"mask_token": "<mask>"}),
    "ALBERT keeps a stored template": (
        {"tokenizer.json": UNIGRAM},
        {"tokenizer_class": "AlbertTokenizer"},
    ),
}


@pytest.fixture
def check_with_saving(check, probe, auto_tokenizer, tmp_path):
    """Compares a folder, and then what Halay saves of it, with Transformers."""

    def compare(folder):
        lengths = (24, 2000)
        expected = check(folder, CASES, lengths)
        probe.encode(folder, save=(tmp_path, 24))
        shutil.copy(folder / "config.json", tmp_path)
        saved = auto_tokenizer(tmp_path)
        assert saved.model_max_length == 24
        assert check(tmp_path, CASES, lengths, judge=saved) == expected
        return saved

    return compare


@pytest.mark.parametrize("name", FOLDERS)
def test_folder(name, check_with_saving, small_bert):
    files, settings = FOLDERS[name]
    check_with_saving(small_bert(files, **settings))


def test_saved_albert_passes_token_types(check_with_saving, small_albert):
    saved = check_with_saving(small_albert())
    assert saved("a", "b")["token_type_ids"][-1] == 1


def test_albert_as_transformers_saves_it(check_with_saving, auto_tokenizer, small_albert):
    folder = small_albert()
    tokenizer = auto_tokenizer(folder)
    tokenizer.add_tokens(ADDED)
    tokenizer.save_pretrained(folder)
    (folder / "spiece.model").unlink()
    check_with_saving(folder)


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_byte_order_marks_and_line_ends_change_nothing(line_end, probe, small_bert):
    folder = small_bert({"added_tokens.json": {"Covid": 900}}, do_lower_case=False)
    expected = probe.encode(folder, TEXTS)
    for file in folder.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", line_end))
    assert probe.encode(folder, TEXTS) == expected


def test_save_needs_no_source(probe, small_bert, tmp_path):
    folder = small_bert(WITH_ADDED)
    expected = probe.encode(folder, TEXTS)
    command = [probe.program, folder, tmp_path, "128"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == expected[0]
        shutil.rmtree(folder)
    assert process.returncode == 0
    assert probe.encode(tmp_path, TEXTS) == expected


def test_save_over_links_and_stale_files(check, probe, small_bert):
    source = small_bert(do_lower_case=False)
    cache = small_bert(WITH_ADDED, do_lower_case=True)
    before = {file: file.read_bytes() for file in cache.iterdir()}
    stale = {"added_tokens.json": {"<e>": 900}, "special_tokens_map.json": {"cls_token": "<l>"}}
    target = small_bert(stale)
    names = ["tokenizer.json", "tokenizer_config.json"]
    for name in names:
        (target / name).symlink_to(cache / name)
    expected = probe.encode(source, TEXTS, save=(target, 128))[1]
    assert check(target, TEXTS) == expected
    assert not any((target / name).is_symlink() for name in names)
    assert {file: file.read_bytes() for file in cache.iterdir()} == before


def test_save_into_missing_folder(probe, small_bert, tmp_path):
    error = probe.error(small_bert(), save=(tmp_path / "absent", 128))
    assert f"cannot write {tmp_path}/absent/tokenizer.json: No such file" in error


def altered(tokenizer=None, **components):
    return {"tokenizer.json": (tokenizer or word_piece_json()) | components}, GENERIC


def template(*names):
    pair = [{"Sequence": {"id": name, "type_id": 0}} for name in names]
    return UNIGRAM["post_processor"] | {"pair": pair}


REFUSED = {
    "vocab.txt, line 3: not valid UTF-8": ({"vocab.txt": b"[UNK]\na\ncaf\xe9\n"}, {}),
    "vocab.txt, line 1: not valid UTF-8": ({"vocab.txt": "[UNK]\n".encode("utf-16")}, {}),
    "vocab.txt lacks the unknown token [UNK]": ({"vocab.txt": b""}, {}),
    "<unk>, which is not in the vocabulary": altered(word_piece_json(unk_token="<unk>")),
    "vocab.txt is a Git LFS pointer": ({"vocab.txt": b"version https://git-lfs.github.com/"}, {}),
    "tokenizer.json is not valid JSON: parse error at line 1": (
        {"tokenizer.json": json.dumps(word_piece_json()).encode()[:2000]},
        {},
    ),
    "tokenizer.json nests lists and objects more than 256 deep": (
        {"tokenizer.json": b'{"post_processor": %s}' % (b"[" * 10**6 + b"]" * 10**6)},
        {},
    ),
    "has the id 999999999; ids must be below 16777216": altered(
        post_processor={"type": "BertProcessing", "cls": ["a", 999_999_999], "sep": ["b", 3]}
    ),
    "tokenizer_config.json must be a JSON object": ({"tokenizer_config.json": []}, {}),
    "tokenizer_config.json: do_lower_case must be true or false": ({}, {"do_lower_case": "false"}),
    "tokenizer_config.json: cls_token.content is missing": ({}, {"cls_token": {"text": "a"}}),
    "tokenizer_config.json: sep_token must name a token": ({}, {"sep_token": None}),
    "b_token has no id": ({}, {"b_token": "<b>", "a_token": "<a>"}),
    "added_tokens.json: a must be a whole number": ({"added_tokens.json": {"a": -1}}, {}),
    "cannot tell what kind of tokenizer": ({"config.json": {}}, {}),
    "neither tokenizer.json nor spiece.model; to use its vocab.txt": (
        {"config.json": {"model_type": "albert"}},
        {},
    ),
    "tokenizer.json is missing": ({}, GENERIC),
    "model.vocab must give WordPiece's ids": ({"tokenizer.json": UNIGRAM}, {}),
    "model.vocab.a must be a whole number": (altered(model={"vocab": {"a": "1"}})[0], {}),
    "model.vocab[1] must be a piece and its score": altered(
        model={"type": "Unigram", "vocab": [["a", 0], ["b"]]}
    ),
    "model.unk_id is not in the vocabulary": altered(model=UNIGRAM["model"] | {"unk_id": 99}),
    "precompiled_charsmap is damaged": altered(
        normalizer={"type": "Precompiled", "precompiled_charsmap": "ALQCAACE"}
    ),
    "tokenizer_class is BertJapaneseTokenizer, which is not supported": (
        {},
        {"tokenizer_class": "BertJapaneseTokenizer"},
    ),
    "model_type is roberta, which is not": ({"config.json": {"model_type": "roberta"}}, {}),
    "model is BPE, which is not": altered(model={"vocab": {}, "merges": []}),
    "model.byte_fallback is true": altered(model=UNIGRAM["model"] | {"byte_fallback": True}),
    "normalizer.normalizers[0] is NFKC, which is not": altered(
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFKC"}]}
    ),
    'regular expression "a+"': altered(
        normalizer={"type": "Replace", "pattern": {"Regex": "a+"}, "content": ""}
    ),
    "pre_tokenizer is ByteLevel, which is not": altered(pre_tokenizer={"type": "ByteLevel"}),
    "post_processor is RobertaProcessing": altered(post_processor={"type": "RobertaProcessing"}),
    "post_processor is missing": altered(post_processor=None),
    'a template of the texts "BA"': altered(UNIGRAM, post_processor=template("B", "A")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_folder(message, probe, small_bert):
    files, settings = REFUSED[message]
    folder = small_bert(files, **settings)
    error = probe.error(folder)
    assert message in error
    assert str(folder) in error


@pytest.mark.parametrize(("length", "steps", "size"), [(20, 8, 1), (10**5, 1, 10**5)])
def test_a_normalizer_cannot_fill_the_memory(length, steps, size, probe, small_bert):
    step = {"type": "Replace", "pattern": {"String": "a"}, "content": "a" * length}
    files, settings = altered(normalizer={"type": "Sequence", "normalizers": [step] * steps})
    error = probe.error(small_bert(files, **settings), ["a" * size])
    assert f"the normalizer in tokenizer.json makes a text of {size} bytes" in error


def test_an_empty_unknown_token_counts_in_the_size(probe, small_bert):
    pieces = [*small_pieces(), ""]
    files, settings = altered(word_piece_json(pieces, unk_token=""))
    size, [(ids, _, _)] = probe.encode(small_bert(files, **settings), ["q"])
    assert (size, ids[1]) == (len(pieces), len(pieces) - 1)


def test_missing_folder_and_broken_link(probe, small_bert, tmp_path):
    assert "absent is not a folder" in probe.error(tmp_path / "absent")
    folder = small_bert()
    (folder / "tokenizer_config.json").symlink_to(tmp_path / "absent")
    assert f"cannot read {folder}/tokenizer_config.json: it is a broken" in probe.error(folder)


def test_damaged_sentencepiece_model(probe, small_albert, train_sentencepiece):
    folder = small_albert()
    file = folder / "spiece.model"
    model = file.read_bytes()
    # The second byte is the length of the first piece, so that cut leaves a valid message.
    for length in (0, 2 + model[1], 1001, len(model) - 1):
        file.write_bytes(model[:length])
        assert "spiece.model is damaged" in probe.error(folder)
    file.write_bytes(train_sentencepiece("bpe"))
    assert "spiece.model is a BPE model, which is not supported" in probe.error(folder)


def places(value):
    """Every (container, key) in a JSON value, but only the first few of a long container."""
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:12]:
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize(
    ("tokenizer_class", "tokenizer"),
    [
        ("BertTokenizer", WITH_ADDED["tokenizer.json"]),
        ("AlbertTokenizer", UNIGRAM),
        ("PreTrainedTokenizerFast", WITH_ADDED["tokenizer.json"]),
        ("PreTrainedTokenizerFast", UNIGRAM),
    ],
)
def test_wrong_values_never_crash(tokenizer_class, tokenizer, probe, make_folder, tmp_path):
    settings = {"tokenizer_class": tokenizer_class, "added_tokens_decoder": DECODER}
    settings |= {"unk_token": "[UNK]", "cls_token": "[CLS]", "extra_special_tokens": ["<l>"]}
    generator = random.Random(0)
    for _ in range(50):
        files = copy.deepcopy({"tokenizer.json": tokenizer, "tokenizer_config.json": settings})
        container, key = generator.choice([p for file in files.values() for p in places(file)])
        container[key] = generator.choice([None, True, -1, 2**40, 0.5, "", "x", [], [0], {}])
        folder = make_folder("bert", files)
        result = probe.run(folder, CASES[-5:], save=(tmp_path, 8))
        named_the_folder = result.returncode == 1 and str(folder) in result.stderr.decode()
        assert result.returncode == 0 or named_the_folder, (key, container[key], result.stderr)
