import codecs
import csv
import io
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nccl_exporter.config.trace import Step, read_steps, summarize
from nccl_exporter.errors import UsageError

CLEAN = "average,all_reduce\n1234.5,1200\n0,0\n7.125,3\n"
STEPS = [Step(1234, 1200), Step(0, 0), Step(7, 3)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"

    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nAverage;All Reduce\n1234,5;1200\n0;0\n7,125;3",
        "Run 7, rank 0\n\nALL_REDUCE , note, AVERAGE\n1200, a, 1234.5\n,,\n\n0,,0\n3,b,7.125\n,,\n",
        'average,all_reduce\n"1,234.50","1,200"\n0.00,0\n7.125,3\n',
        'average,all_reduce\n"1234,5",1200\n0,0\n"7,125",3\n',
        "average;all-reduce\n1.234,5;1.200\n0;0\n7,125;3\n",
        "average;all_reduce\n1\u202f234,5;1\u00a0200\n0;0\n7,125;3\n",
        "average,all_reduce\n1.2345E+03,1200.0\n0,0\n+7.125,3.\n",
        'größe,average,all_reduce\n"a\nb",1234.5,1200\n,0,0\nü,7.125,3\n'.encode("cp1252"),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(saved, content):
    digest = summarize(saved(CLEAN)).digest
    assert list(read_steps(saved(content))) == STEPS
    assert summarize(saved(content)).digest == digest != summarize(saved(CLEAN + "0,0\n")).digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header with average and all_reduce"),
        ("average,other\n1,2\n", "no header with all_reduce"),
        ("average,all_reduce\n\n", "no steps"),
        ("average,all_reduce,Average\n1,2,3\n", "row 1: two columns are named average"),
        ("title\n" + CLEAN + "\n1,x\n", "row 7, column all_reduce: 'x' is not a number"),
        (CLEAN + "-1,2\n", "row 5, column average: '-1' is not a number from 0"),
        (CLEAN + "nan,2\n", "row 5, column average: 'nan'"),
        (CLEAN + "1e999,2\n", "row 5, column average: '1e999'"),
        (CLEAN + "1,2.5\n", "row 5, column all_reduce: '2.5' is not a whole number"),
        (CLEAN + "1\n", "row 5, column all_reduce: the cell is empty"),
        (CLEAN + "1,5,2\n", "row 5: there are more cells than in the header"),
        (CLEAN + '"1,5",2\n', "row 5, column average: '1,5' does not fit earlier cells"),
        (CLEAN + '"1,2\n3,4\n', "row 5: broken quotes"),
        ("average;all_reduce\n1,234;5\n", "row 2, column average: '1,234' may hold a decimal mark"),
        ("average\tall_reduce\n1\t5.000\n", "column all_reduce: '5.000' may hold a decimal mark"),
        ("step,average,all_reduce\n1,2,3\nTotal,2,3\n", "row 3: a row of totals"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        pytest.param("x" * (2 << 20), "longer than 1 MiB", id="one long line"),
    ],
)
def test_a_bad_trace_is_named_by_file_row_and_column(saved, content, message):
    with pytest.raises(UsageError) as caught:
        summarize(saved(content))
    assert "trace.csv" in str(caught.value)
    assert message in str(caught.value)


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not a regular file"):
        summarize(str(tmp_path / "pipe"))


def test_memory_does_not_grow_with_the_trace(saved):
    path = saved("average,all_reduce\n" + "".join(f"{n},{n}\n" for n in range(30_000)))
    tracemalloc.start()
    try:
        summary = summarize(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert summary[:2] == (30_000, Step(29_999, 29_999))
    assert peak < 300_000


@given(
    rows=st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 10**7)), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t"),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    grouped=st.booleans(),
    decimals=st.integers(0, 3),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_saved_trace_is_read_right_or_called_ambiguous(
    saved, rows, delimiter, marks, grouped, decimals, encoding
):
    def written(number, fraction=""):
        text = f"{number:,}" if grouped else str(number)
        return (text + fraction).translate(str.maketrans(",.", marks))

    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["average", "all_reduce"])
    writer.writerows([written(a, ".987"[: decimals and decimals + 1]), written(b)] for a, b in rows)
    try:
        found = list(read_steps(saved(text.getvalue().encode(encoding))))
    except UsageError as error:
        found = str(error)
    if isinstance(found, str):
        assert "may hold a decimal mark" in found
        assert decimals in (0, 3)
    elif not (delimiter == "," and marks == ".," and decimals == 0):
        # With commas between the cells, a point is a decimal point unless a cell shows otherwise.
        assert found == rows


@given(st.binary(max_size=60) | st.text('0123456789,.;"eE+- \n\r\0', max_size=40).map(str.encode))
def test_any_bytes_give_steps_or_a_message(saved, tail):
    for content in (tail, CLEAN.encode() + tail):
        try:
            summary = summarize(saved(content))
        except UsageError:
            continue
        assert summary.steps >= len(STEPS)
