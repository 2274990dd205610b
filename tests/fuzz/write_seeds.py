"""Writes the seeds in inputs/ that take a library to make, or that are not text.

Run it from the root: tools/env python -m tests.fuzz.write_seeds
"""

import base64
import gzip
import io
import json
import tempfile
import zipfile
import zlib
from pathlib import Path

import safetensors.torch
import sentencepiece
import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import AddedToken

from tests.models.tokenizer import samples
from tests.support import records

INPUTS = Path(__file__).parent / "inputs"
TEXT = "The  fox, Café ﷺ 北京 한 e\u0301 ΟΣ ``2000,'' [MASK] <l> ▁ 👨\u200d👩\x7f\r\n".encode()


def write(target, name, content):
    (INPUTS / target).mkdir(exist_ok=True)
    (INPUTS / target / name).write_bytes(content)


def sections(files):
    """The form that SplitSections reads. A file is bytes, or a value for JSON."""
    return b"\n".join(
        b"==> %s <==\n%s" % (name.encode(), v if isinstance(v, bytes) else json.dumps(v).encode())
        for name, v in files.items()
    )


def write_weights():
    grid = torch.arange(6.0).reshape(2, 3)
    tensors = {"a": grid, "LayerNorm.gamma": grid.half(), "b": grid.bfloat16(), "c": grid.long()}
    file = safetensors.torch.save(tensors, {"format": "pt"})
    write("safetensors", "whole", file)
    end = 8 + int.from_bytes(file[:8], "little")
    write("safetensors", "without_length", file[8:end] + b"\n" + file[end:])

    def saved(**options):
        torch.save(state, file := io.BytesIO(), **options)
        return file.getvalue()

    state = torch.nn.Linear(1, 1, bias=False).state_dict()
    state |= {"weight": torch.nn.Parameter(grid.double()), "view": grid.t()[1:], "h": grid.half()}
    write("torch_file", "stream", saved(_use_new_zipfile_serialization=False))
    write("torch_file", "stream_4", saved(_use_new_zipfile_serialization=False, pickle_protocol=4))
    deflated = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved())) as old, zipfile.ZipFile(deflated, "w") as new:
        for member in old.namelist():
            new.writestr(zipfile.ZipInfo(member), old.read(member), zipfile.ZIP_DEFLATED)
    write("torch_file", "deflated_zip", deflated.getvalue())
    torch.serialization.set_crc32_options(False)
    write("torch_file", "zip_without_checksums", saved())


def write_records():
    examples = records.random_examples(3, length=8, predictions=2, vocabulary=200, seed=0)
    write("example", "packed", records.encode_example(examples[0]))
    write("example", "unpacked", records.encode_example(examples[1], packed=False))
    frames = records.frames(map(records.encode_example, examples))
    write("record_file", "plain", frames)
    write("record_file", "zlib", zlib.compress(frames))
    write("record_file", "two_gzip_members", 2 * (gzip.compress(frames, mtime=0) + b"\0"))
    # Long enough for access points, which start in the middle of a byte.
    packer = zlib.compressobj(wbits=31)
    long = records.frames([bytes(35_000)])
    blocks = [packer.compress(long) + packer.flush(zlib.Z_BLOCK) for _ in range(4)]
    write("record_file", "gzip_blocks", b"".join(blocks) + packer.flush())


def train_sentencepiece():
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", buffering=1) as rules:
        rules.write("41\t61\n65 301\tE9\n7F\t\nFDFA\t61 20 62\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(samples.SENTENCES[:2]),
            model_writer=model,
            vocab_size=40,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            control_symbols=["[CLS]", "[SEP]"],
            user_defined_symbols=["."],
            minloglevel=2,
        )
    proto = ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    return proto


def write_tokenizers():
    pieces = [*samples.SPECIAL, "the", "fox", "c", "##af", "##e", "北", ","]
    added = [AddedToken("fox", single_word=True), AddedToken("<l>", lstrip=True, rstrip=True)]
    word_piece = samples.word_piece_json(pieces, added)
    model = train_sentencepiece()
    rules = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    model.ClearField("normalizer_spec")
    unigram = samples.unigram_json([("▁", -1.5), ("▁fox", -2.25), ("o", -3.0), ("2000,", -4.0)])
    steps = [
        {"type": "Precompiled", "precompiled_charsmap": rules},
        {"type": "Replace", "pattern": {"String": "o"}, "content": "oo"},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
        *({"type": name} for name in ("NFKD", "StripAccents", "Lowercase")),
    ]
    normalized = unigram | {"normalizer": {"type": "Sequence", "normalizers": steps}}
    vocabulary = {"vocab.txt": "\n".join(pieces).encode()}
    spiece = {"spiece.model": model.SerializeToString()}
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": False,
        "truncation_side": "left",
        "model_max_length": 512,
        "entity_token": "<ent>",
        "added_tokens_decoder": {"20": {"content": "<l>", "special": True}},
    }
    albert = {"config.json": {"model_type": "albert"}}
    seeds = {
        "lone_vocabulary": vocabulary,
        "lone_sentencepiece": spiece,
        "lone_word_piece": {"tokenizer.json": word_piece},
        "lone_unigram": {"tokenizer.json": normalized},
        "bert": {"tokenizer.json": word_piece, "tokenizer_config.json": settings},
        "old_bert": {
            **vocabulary,
            "config.json": {"model_type": "distilbert"},
            "added_tokens.json": {"Café": 20},
            "special_tokens_map.json": {"cls_token": "<l>", "additional_special_tokens": ["ΟΣ"]},
        },
        "albert": albert | {"tokenizer.json": unigram},
        "old_albert": albert | spiece,
    }
    for name, files in seeds.items():
        write("tokenizer", name, sections(files | {"text": TEXT}))


def write_tables():
    table = "text\tlabel\ncafé\t1\ntea\t0\n"
    write("text_rows", "utf16", sections({"rows.tsv": table.encode("utf-16")}))
    write("text_rows", "windows1252", sections({"rows.tsv": table.encode("cp1252")}))
    write("text_rows", "gzip", sections({"rows.tsv.gz": gzip.compress(table.encode(), mtime=0)}))


if __name__ == "__main__":
    write_weights()
    write_records()
    write_tokenizers()
    write_tables()
