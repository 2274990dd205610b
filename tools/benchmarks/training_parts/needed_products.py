"""Counts the floating-point operations of the matrix products that a loss depends on.

Padding, recomputation and the last layer's rows that no head reads do not count. Backward needs two
products for each one of forward.
"""

from collections.abc import Sequence
from pathlib import Path

from tokenizers import BertWordPieceTokenizer  # type: ignore[import-untyped]

from training_parts.jobs import read_rows

# BERT-base and ALBERT-base.
LAYERS = 12
WIDTH = 768
FEED_FORWARD = 3072
# ALBERT alone.
EMBEDDING = 128
VOCABULARY = 30000
RECORD_TOKENS = 512
PREDICTIONS = 20

OPERATIONS_A_TERM = 2 * 3  # A product and a sum, in three matrix products.


def layer_terms(tokens: int, queries: int) -> int:
    keys_and_values = tokens * 2 * WIDTH * WIDTH
    attention = queries * 2 * tokens * WIDTH
    return keys_and_values + attention + queries * 2 * WIDTH * (WIDTH + FEED_FORWARD)


def encoder_terms(tokens: int, read: int) -> int:
    pooler = WIDTH * WIDTH
    return (LAYERS - 1) * layer_terms(tokens, tokens) + layer_terms(tokens, read) + pooler


def of_classifying(lengths: Sequence[int]) -> float:
    """The mean for a row."""
    return OPERATIONS_A_TERM * sum(encoder_terms(n, read=1) for n in lengths) / len(lengths)


def of_an_albert_record() -> float:
    projection = RECORD_TOKENS * EMBEDDING * WIDTH
    head = PREDICTIONS * EMBEDDING * (WIDTH + VOCABULARY)
    return OPERATIONS_A_TERM * (projection + encoder_terms(RECORD_TOKENS, PREDICTIONS + 1) + head)


def mrpc_lengths(data: Path, file: Path) -> list[int]:
    """As the peer's tokenizer counts them."""
    vocabulary = data / "bert_vocab" / "bert-base-cased-vocab.txt"
    tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=False)
    pairs = [tuple(row.split("\t")[-2:]) for row in read_rows(file)[1]]
    return [len(encoded.ids) for encoded in tokenizer.encode_batch(pairs)]
