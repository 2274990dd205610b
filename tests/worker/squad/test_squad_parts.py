"""Reading, windows and metrics, without a model."""

import gzip
import json
import random
import subprocess
import time
import unicodedata

import pytest
import transformers as hf
from transformers.data.metrics import squad_metrics

from tests.support.small_models import TOKENIZER
from tests.support.squad import made_up_rows, official, read_rows, score, windows_of, write_squad

ROWS = made_up_rows(30)


@pytest.fixture
def parts(build_dir, tmp_path):
    """Lists among the arguments are passed as files. Returns the result, or the error's text."""

    def run(*arguments):
        command = [build_dir / "test-bin" / "squad_parts"]
        for argument in arguments:
            is_list = isinstance(argument, list)
            if is_list:
                (tmp_path / "list.json").write_text(json.dumps(argument))
            command.append(tmp_path / "list.json" if is_list else str(argument))
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode in (0, 2), done.stderr
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


@pytest.fixture
def read(parts, tmp_path):
    def run(content):
        file = tmp_path / "questions.json"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return parts("read", file)

    return run


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


PRETTY = json.dumps(official(ROWS), indent=1, ensure_ascii=False)
FORMS = {
    "official": json.dumps(official(ROWS)),
    "windows": "\ufeff" + PRETTY.replace("\n", "\r\n"),
    "utf-16": PRETTY.encode("utf-16"),
    "gzip": gzip.compress(PRETTY.encode()),
    "lines": "\n" + lines(ROWS) + "\n",
    "array": json.dumps(ROWS, indent=2),
    "rows under data": json.dumps({"data": ROWS}),
    "an article a line": lines(official(ROWS)["data"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_file(read, form):
    def in_bytes(row):
        pairs = zip(*row["answers"].values(), strict=True)
        return [[text, len(row["context"][:start].encode())] for text, start in pairs]

    questions = [[row["id"], row["question"], row["context"], in_bytes(row)] for row in ROWS]
    expected = {"questions": questions, "contexts": 15, "has_answers": True, "version": 2}
    assert read(FORMS[form]) == expected


BARE = without(ROWS[0], "answers")


@pytest.mark.parametrize(
    ("content", "has_answers", "version"),
    [
        (ROWS[0], True, 1),
        (ROWS[0] | {"is_impossible": False}, True, 2),
        (BARE | {"is_impossible": True}, True, 2),
        ({"version": "v2.0", "data": ROWS[:1]}, True, 2),
        ({"version": "1.1", "data": [BARE]}, False, 1),
        (BARE, False, 0),
        (BARE | {"answers": []}, False, 0),
    ],
)
def test_what_a_file_tells_of_itself(read, content, has_answers, version):
    file = read(json.dumps(content))
    assert (file["has_answers"], file["version"]) == (has_answers, version)


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("1984", "5", [["1984", 6]]),
        (1984, 5.0, [["1984", 6]]),
        (" 1984 ", 5, [["1984", 6]]),
        (" 1984", 4, [[" 1984", 5]]),
        ("1984", None, [["1984", -1]]),
        ("", -1, []),
    ],
)
def test_spellings_of_an_answer(read, text, start, expected):
    row = BARE | {"context": "Café 1984.", "answers": {"text": [text], "answer_start": [start]}}
    assert read(lines([row]))["questions"][0][3] == expected


def test_ids_may_be_numbers_or_absent(read):
    file = read(lines([ROWS[0] | {"id": 77}, without(ROWS[1], "id")]))
    assert [question[0] for question in file["questions"]] == ["77", "2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", ": the file is empty"),
        ('{"data": []}', ": there is no question"),
        ('{"text": "a", "label": 1}', ": expected SQuAD's 'data'"),
        ("\n" + PRETTY[:30], " is not valid JSON: parse error at line 5"),
        ('{"version": ' + "[" * 10**6 + "]" * 10**6 + "}", " nests lists and objects more than"),
        (lines(ROWS[:2]) + "{oops\n", ", line 3 is not valid JSON"),
        (lines([ROWS[1], without(ROWS[0], "context")]), ", line 2: question 'q0é': 'context' is"),
        (lines([ROWS[1], BARE]), ": question 'q0é': 'answers' is missing"),
        (lines([BARE | {"question": ["a"]}]), ": question 'q0é': 'question' must be a text"),
        (lines([BARE | {"answers": ["a"]}]), ": question 'q0é': an answer must be an object"),
        (
            lines([BARE | {"answers": {"text": ["a"], "answer_start": []}}]),
            ": question 'q0é': 'text' and 'answer_start' are lists of different lengths",
        ),
        (
            lines([BARE | {"answers": [{"text": "a", "answer_start": 1.5}]}]),
            ": question 'q0é': 'answer_start' must be a whole number",
        ),
        (PRETTY.replace('"qas"', '"questions"'), ": 'qas' is missing"),
    ],
    ids=lambda value: value[:30] if value[0] in ":," else "",
)
def test_bad_files(read, content, cause):
    assert f"questions.json{cause}" in read(content)


@pytest.mark.parametrize(
    ("frame", "item"),
    [
        ("[%s]", '{"question": "a", "context": "b"}'),
        ('{"data": [%s]}', '{"question": "a", "context": "b"}'),
        ('{"data": [{"paragraphs": [%s]}]}', '{"qas": [{"question": "a"}], "context": "b"}'),
    ],
)
def test_a_long_list_takes_no_quadratic_time(read, frame, item):
    start = time.monotonic()
    assert "after question '300000'" in read(frame % (f"{item}," * 300_000 + "{}"))
    assert time.monotonic() - start < 30


def check_windows(parts, file, folder, *shape):
    there = windows_of(hf.AutoTokenizer.from_pretrained(folder), read_rows(file), *shape)
    here = parts("windows", file, folder, *shape)["windows"]
    for ours, theirs in zip(here, there, strict=True):
        assert ours == [theirs.ids, theirs.types, theirs.targets], theirs.row
    assert there[-1].row + 1 < len(there)
    assert {window.targets == [0, 0] for window in there} == {True, False}


@pytest.mark.parametrize("shape", [(40, 7, 6), (32, 128, 10)], ids=["overlap", "stride too long"])
def test_windows(parts, tmp_path, shape):
    check_windows(parts, write_squad(tmp_path / "a.json", ROWS), TOKENIZER, *shape)


def test_windows_of_real_questions(parts, shared_data, hub_model, tmp_path):
    rows = read_rows(shared_data / "squad_v1" / "dev-v1.1.json")[::15]
    folder = hub_model("distilbert/distilbert-base-cased-distilled-squad", weights=False)
    check_windows(parts, write_squad(tmp_path / "a.json", rows), folder, 384, 128, 64)


def test_misplaced_answers_are_left_out_and_counted(parts, tmp_path):
    def cut(*starts):
        row = {"question": "Who?", "context": "é one two"}
        rows = [
            row | {"id": f"q{i}", "answers": {"text": ["two"], "answer_start": [start]}}
            for i, start in enumerate(starts)
        ]
        return parts("windows", write_squad(tmp_path / "a.json", rows), TOKENIZER, 30, 10, 10)

    result = cut(6, 7, -1, 10**30)
    assert len(result["windows"]) == 1
    assert "3 more left out" in result["description"]
    assert "the first is 'q1'" in result["description"]
    assert "no answer's text stands at its 'answer_start'" in cut(7, 5)


def test_words_of_an_answer(parts):
    known = [chr(c) for c in range(0x20000) if unicodedata.category(chr(c)) not in ("Cn", "Cs")]
    # Only a sample of the ideographs, syllables and private characters, which are all alike.
    known = [c for c in known if unicodedata.category(c) not in ("Lo", "Co") or ord(c) % 50 == 0]
    texts = [f"The{c}a {c}An" for c in known]
    texts += ["ΟΔΟΣ", "Σ", "ΟΔΟΣ'Α", "ΟΔΟΣ. Α", "Ο\u0301Σ", "1Σ", "a-n t_he", "", "İa"]
    for text, words in zip(texts, parts("words", texts), strict=True):
        assert words == squad_metrics.get_tokens(text), ascii(text)


def test_v2_metrics(parts, shared_data):
    file, chance = shared_data / "squad_v2" / "dev-v2.0-half.json", random.Random(0)
    rows, answers, odds = read_rows(file), {}, {}
    for row in rows:
        context, golds = row["context"], row["answers"]["text"]
        start = chance.choice(row["answers"]["answer_start"] or [chance.randrange(len(context))])
        gold = chance.choice(golds or ["."])
        around = context[max(0, start - chance.randrange(20)) : start + chance.randrange(60)]
        answers[row["id"]] = chance.choice(["", gold, f"The {gold.upper()}!", around, around * 2])
        odds[row["id"]] = round(chance.gauss(0 if golds else 2, 1), 1)  # With many ties.
    here = parts("score", file, "v2", [[answers[id], odds[id]] for id in answers])
    assert here == pytest.approx(score(rows, answers, odds), abs=1e-9)
    assert here["best_f1"] > max(here["f1"], 100 * here["NoAns_total"] / here["total"])


def test_only_v1_counts_an_answer_without_words(parts, tmp_path):
    row = BARE | {"answers": {"text": [".", "cats"], "answer_start": [0, 0]}}
    file = write_squad(tmp_path / "a.json", [row])
    assert parts("score", file, "v1", [["the", 0]]) == {"exact": 100, "f1": 0, "total": 1}
    assert parts("score", file, "v2", [["the", 0]])["exact"] == 0
