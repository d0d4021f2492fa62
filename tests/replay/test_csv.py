"""A CSV file gives the same history however a spreadsheet saves it, or a message that names the cause."""

import pytest

from autoscaler.model.errors import InputError
from autoscaler.replay import csv_history
from autoscaler.replay.source import Warnings, open_recording

PLAIN = "name,start,end,cpu,memory,gpu,workload\nb,1800,7200,500m,1.5Gi,,web\na,0,3600.5,2,4Gi,1,\n"
SMALL, LARGE = {"cpu": "500m", "memory": "1536Mi"}, {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}
EXPECTED = [
    (0, "a", 1, LARGE, ""),
    (1800, "b", 1, SMALL, "web"),
    (3600.5, "a", 0, None, ""),
    (7200, "b", 0, None, "web"),
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "h.csv").write_bytes(text.encode(encoding))
        read.warnings = Warnings()
        with open_recording([tmp_path / "h.csv"], read.warnings) as recording:
            return [
                (
                    entry.at - recording.start,
                    name.partition(" (")[0],
                    count.pods,
                    entry.shapes[count.shape].template["spec"]["containers"][0]["resources"]["requests"]
                    if count.pods
                    else None,
                    count.workload,
                )
                for entry in recording.entries()
                for name, count in entry.load.items()
            ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",,", ",<none>,").replace("1,\n", "1,<none>\n"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        PLAIN.replace(",", ", ").replace("\n", "\r"),
        PLAIN.replace("1.5Gi", '"1,5 GI"').replace("name,start", "NAME,Start").replace("web", "Web"),
        "Load of May;;\nexported, by hand\n\n" + PLAIN.replace("\n", "\n,,,,,,\n\n"),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ",").replace("1800", "1.800").replace("7200", "7.200"),
        PLAIN.replace(",", ";").replace("3600.5", "3.600,5").replace("1800", "1.800"),
        PLAIN.replace("1800", '"1,800"').replace("3600.5", '"3,600.5"'),
        '"Columns: id, name, start, end, cpu, memory"\n' + PLAIN.replace(",", "|"),
        PLAIN.replace(",", ";").replace("workload", "workload;Memory, GiB used;cost, EUR"),
        PLAIN.replace("workload", "workload,low|high,a;b"),
        "note,Workload,GPU,memory,cpu,end,start,name\nx,web,0,1536Mi,0.5,7200,1800,b\ny,,1,4Gi,2000m,3600.5,0,a",
        PLAIN.replace(",0,3600.5", ",2026-05-01T00:00:00Z,2026-05-01 03:00:00.5+02:00").replace(
            "1800,7200", "2026-05-01 00:30:00,1777600800"
        ),
    ],
)
def test_every_spelling_gives_the_same_history(read, text):
    assert (read(text), read.warnings) == (EXPECTED, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_every_encoding_does_too(read, encoding):
    assert read("Größe\n" + PLAIN, encoding) == EXPECTED


def test_names_in_another_code_page_stay_apart(read):
    changes = read("name,start,end,cpu,memory,workload\na,0,,1,1Gi,bär\nb,5,,1,1Gi,bür\n", "cp1252")
    assert [change[-1] for change in changes] == [r"b\xe4r", r"b\xfcr"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"h.csv:1: the file is empty; expected a header with the columns name,start,end,cpu,memory"),
        (PLAIN.replace("cpu", "cores"), "h.csv:1: the header has no column 'cpu'"),
        (PLAIN.replace("gpu", "cpu;gpu"), "h.csv:1: the header has two kinds of separator"),
        (PLAIN.replace("gpu", "cpu"), "there are two columns 'cpu'"),
        (PLAIN.partition("\n")[0], "no row below the header"),
        (PLAIN.replace("1.5", "1,5"), "h.csv:2: it has more cells than the header"),
        ("name;start;end;cpu;memory\na;0;1,800;1;1Gi", "h.csv:2: end: '1,800' could mean 1.8 or 1800"),
        ("name;start;end;cpu;memory\na;0,5;1.800;0.5;1Gi", "h.csv:2: end: '1.800' could mean 1.8 or 1800"),
        ("name;start;end;cpu;memory\na;0;172.800;1;1Gi", "h.csv:2: end: '172.800' could mean 172.8 or 172800"),
        ("name\tstart\tend\tcpu\tmemory\na\t0\t172.800\t1\t1.5Gi", "h.csv:2: end: '172.800' could mean"),
        (PLAIN.replace("1800,7200", "9999-12-31T23:00:00Z,9999-12-31T23:59:59Z"), "h.csv:2: start: .* too far in"),
        (PLAIN.upper(), "h.csv:2: cpu: '500M' has a unit in the wrong letter case"),
        (PLAIN.replace("4Gi", "4000m"), "h.csv:3: memory: '4000m' has a unit in the wrong letter case"),
        (PLAIN.replace("1800", "01/02/2026 10:00"), "h.csv:2: start: '01/02/2026 10:00' is neither seconds nor"),
        (PLAIN.replace("7200", "1777600800000"), "h.csv:2: end: .* is it in milliseconds"),
        (PLAIN.replace("7200", "2026-05-01T00:00:00Z"), "the limit is two years. Are its times"),
        (PLAIN.replace("7200", "17"), r"h.csv:2: b: end: '17' is before the start, '1800' \(1 of 2 rows"),
        (PLAIN.replace("b,", '"b,') + "c,0,1,1,1Gi\n" * 5, "quote"),
        ("PK\x03\x04\0\0", "not a CSV file"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_by_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_between_commas_a_point_is_the_decimal_mark(read):
    assert read("name,start,end,cpu,memory\na,0,172.800,1,1Gi")[1][0] == pytest.approx(172.8)


def test_one_bad_row_is_named_and_the_rest_is_used(read):
    assert read(PLAIN + "c,0,10,lots,1Gi\n") == EXPECTED
    assert [each.partition("h.csv:")[2] for each in read.warnings] == [
        "4: skipped c: cpu: 'lots' is not a quantity (such as 500m, 2 or 1Gi)"
    ]


def test_a_row_without_an_end_runs_on_and_one_without_length_comes_and_goes(read):
    changes = read("name,start,end,cpu,memory\non,0,,1,16\nblip,5,5,1,1Gi\n")
    assert [change[:3] for change in changes] == [(0, "on", 1), (5, "blip", 1), (5, "blip", 0)]
    assert "this is 16 bytes; is Mi or Gi missing?" in read.warnings[0]


@pytest.mark.parametrize(
    ("limit", "message"), [("MOST_ROWS", "more rows than the limit"), ("MOST_BYTES", "larger than")]
)
def test_the_size_has_a_limit(read, monkeypatch, limit, message):
    monkeypatch.setattr(csv_history, limit, 1)
    with pytest.raises(InputError, match=message):
        read(PLAIN)
