"""Files as people really save them."""

import gzip
import json
import re
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from streamer.decode import file_messages, limits, load_priors, read_files
from streamer.errors import StreamerError
from streamer.settings import Settings
from tests.support.decoding import decode, gather, read, readings, said, settings

ROWS = [{"flow": row["flow"] * 4, "heat": row["heat"]} for row in readings(30)]
TIMES = [f"2024-03-{day:02} 08:00:00" for day in range(1, 31)]
HEADER = "time,flow,heat,fault\n"
BODY = "".join(
    f"{time},{row['flow']},{row['heat']},{int(i > 25)}\n"
    for i, (time, row) in enumerate(zip(TIMES, ROWS, strict=True))
)
CLEAN = HEADER + BODY
GIVEN = settings(time="time")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def as_json_lines():
    records = ({"fault": i > 25, **ROWS[i], "time": TIMES[i]} for i in range(30))
    return "".join(json.dumps(dict(reversed(record.items()))) + "\n\n" for record in records)


def european(text):
    return text.translate(str.maketrans(",.", ";,"))


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": european(CLEAN),
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", european(CLEAN)),
    "thousands commas": re.sub(r"(-?\d)(\d{3}\.\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n", 5),
    "title row": "Pump report, March\n" + CLEAN,
    "padded title": "Pump 7,,,\n,,,\n" + CLEAN,
    "title with a number": "Interval,60,,\n" + CLEAN,
    "title as wide as the table": "Pump 7,north hall,March,draft\n" + CLEAN,
    "comments": "# logger,version two\n# units: s,l/s,C,flag\n" + CLEAN,
    "trailing separator in header": HEADER.replace("\n", ",\n") + BODY,
    "separators in a text": HEADER.replace("\n", ",note\n") + BODY.replace("\n", ",a;b|c\n"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "all in quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces and quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator in data": HEADER + each_line(lambda line: line + ",", BODY),
    "row names of R": HEADER + each_line(lambda line: f"{len(line)},{line}", BODY),
    "index of pandas": "," + HEADER + each_line(lambda line: f"{len(line)},{line}", BODY),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "header in capitals": "TIME ,flow,heat,Fault\n" + BODY,
    "typographic minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(" ", "T").replace(",", "   ").replace("\n", "  \n "),
    "spaces, as NumPy writes": "# run 7\n# " + CLEAN.replace(" ", "T").replace(",", " "),
    "spaces, as R writes": re.sub(r"(2024.*?),", r'"7" "\1",', CLEAN).replace(",", " "),
    "dates with dots": re.sub(r"2024-03-(..)", r"\1.03.2024", CLEAN),
    "dates with the day first": re.sub(r"2024-03-(..)", r"\1/03/2024", CLEAN),
    "dates with the month first": re.sub(r"2024-03-(..)", r"3/\1/2024", CLEAN),
    "JSON Lines": "\ufeff" + as_json_lines(),
    "JSON array": json.dumps(
        [json.loads(line) for line in as_json_lines().split("\n") if line], indent=2
    ),
    "JSON as jq prints it": as_json_lines().replace(", ", ",\n").replace("{", "{\n"),
    "names above units": ",flow,heat,fault\n,Analog,Analog,Status\ntime,l/s,[C],\n" + BODY,
    "groups above names": ",Pump 1,Pump 2,\n" + CLEAN,
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "gzipped"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_records_of_the_clean_file(save, variant, packed):
    content = VARIANTS[variant].encode()
    result = read(save(gzip.compress(content) if packed else content), GIVEN, "fault")
    assert (result.records, result.rejected) == (ROWS, [])
    assert result.places == [(row, 0) for row in range(30)]
    assert result.times == [1709280000 + day * 86400 for day in range(30)]
    assert result.labels == [0] * 26 + [1] * 4


@pytest.mark.parametrize("variant", ["clean", "thousands points", "row names of R", "JSON Lines"])
def test_produced_with_no_settings_a_file_gives_a_daemon_the_records_of_its_replay(save, variant):
    path = save(VARIANTS[variant])
    keys, values = zip(*file_messages(path, Settings()), strict=True)
    sent = decode(values, settings(time="time", ignore="fault"))
    direct = read(path, GIVEN, "fault")
    for part in ("features", "records", "places", "times"):
        assert getattr(sent, part) == getattr(direct, part)
    assert set(keys) == {None}


def test_a_key_keeps_its_text_in_a_replay_and_in_the_message(save):
    path, given = save('k,x\n007,1\n1.10,2\n"a\n""b",3\n1.1,4\n'), settings(key="k")
    keys, values = zip(*file_messages(path, given), strict=True)
    expected = ["007", "1.10", 'a\n"b', "1.1"]
    assert read(path, given).keys == decode(values, given).keys == expected
    assert list(keys) == [key.encode() for key in expected]


def test_bad_rows_far_into_a_long_file_cost_only_themselves(save):
    lines = [f"{i % 7},{i % 5}.5" for i in range(20_000)]
    lines[3000:3005] = ["1", "1,2,3", '"1,2', ",oops", ",2"]
    result = read(save("a,b\n" + "\n".join(lines)))
    assert result.reasons == {(3000 + i, 0): "wrong_length" for i in range(3)} | {
        (3003, 0): "no_values"
    }
    assert result.records[3000] == {"a": None, "b": 2}
    rows = [row for row, _ in result.places]
    assert result.records[3001:] == [{"a": i % 7, "b": i % 5 + 0.5} for i in rows[3001:]]
    assert rows[-1] == 19_999
    assert "'b' is 'oops' at row 3003" in said(result, "unreadable")[0]


def test_a_long_file_comes_in_chunks_that_report_progress(save):
    path = save("a\n" + "1.0625\n2.0625\n" * 20_000)
    chunks = list(read_files([path], settings()))
    assert chunks[0].rows < chunks[-1].rows == 40_000
    assert chunks[0].bytes_read < chunks[-1].bytes_read == path.stat().st_size


def test_rows_of_units_and_totals_are_rejected(save):
    result = read(save(HEADER + ",l/s,C,\n" + BODY + "Total,1,2,4\n"), GIVEN, "fault")
    assert result.records == ROWS
    assert result.reasons == {(0, 0): "no_values", (31, 0): "bad_time"}
    assert not said(result, "advice")


def test_a_row_of_totals_that_nothing_rejects_is_named(save):
    [advice] = said(read(save(HEADER + BODY + "Total,1,2,4\n")), "advice")
    assert advice.startswith("the last row begins with 'Total'")
    by_core = "core,load\n" + "".join(f"first,{i % 7}\ntotal,{i % 5}\n" for i in range(20))
    assert not said(read(save(by_core), settings(key="core")), "advice")


@pytest.mark.parametrize(
    ("content", "given", "records"),
    [
        ("x\n1,5\n2,25\n", {}, [{"x": 1.5}, {"x": 2.25}]),
        ("# in C, bar\na,b\n1,2\n3,4\n", {}, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        ("# of hits,b\n1,2\n", {}, [{"# of hits": 1, "b": 2}]),
        ("#,a\n,kg\n1,2\n3,4\n", {"ignore": "#"}, [{"a": 2}, {"a": 4}]),
        ("0,1\n3,4\n", {}, [{"0": 3, "1": 4}]),
        ("id,400\n1,2\n", {}, [{"400": 2}]),
        ("a,a,a.1,a\n1,2,3,4\n", {}, [{"a": 1, "a.1": 3, "a.2": 2, "a.3": 4}]),
        ("flow rate\n1 234\n12\n", {}, [{"flow rate": 1234}, {"flow rate": 12}]),
        (" 1.5  2\n-3  4\n", {"columns": 2}, [{"0": 1.5, "1": 2}, {"0": -3, "1": 4}]),
        ('m a=1,s="x\n\ny"\nm a=2\n', {"format": "influx"}, [{"a": 1}, {"a": 2}]),
        ("3,4\n", {"columns": ["a", "b"]}, [{"a": 3, "b": 4}]),
        ("a;b\n1,234;5\n", {"decimal": ","}, [{"a": 1.234, "b": 5}]),
        ("a;b\n1,234;5\n", {"decimal": "."}, [{"a": 1234, "b": 5}]),
        ("m a=1\n# note\nm a=2\n", {"format": "influx"}, [{"a": 1}, {"a": 2}]),
    ],
)
def test_an_unusual_file_is_read(save, content, given, records):
    assert read(save(content), settings(**given)).records == records


def test_labels_may_be_words(save):
    path = save("x,y\n1,normal\n5,attack\n2,False\n3,\n4,-1\n")
    assert read(path, label="y").labels == [0, 1, 0, None, 1]


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        (CLEAN, {"time": "tiem"}, "--time: .* did you mean 'time'"),
        (CLEAN, {"key": "flwo"}, "--key: .* did you mean 'flow'"),
        (CLEAN, {"ignore": "haet"}, "--ignore: .* did you mean 'heat'"),
        (CLEAN, {"key": "site"}, "no field 'site' among 'time', 'flow'"),
        (CLEAN, {"key": "@key"}, "a file has no message key"),
        (CLEAN, {"filter": {"fault": 7}}, "no row passes input.filter"),
        ("t,x\n04/07/16 00,1\n", {"time": "t"}, "time_format='%d/%m/%y %H' or .*'%m/%d/%y %H'$"),
        ("t,x\n04/07/2016,1\n", {"time": "t"}, "time_format='%d/%m/%Y' or .*'%m/%d/%Y'$"),
        ("t,x\n14/07/16,1\n", {"time": "t"}, "use --set input.time_format='%d/%m/%y'$"),
        ("t,x\n45000.5,1\n", {"time": "t"}, 'input.time_format to "s" or "spreadsheet"'),
        ("a;b\n1,234;5\n", {}, "'1,234' could have .* input.decimal"),
        (b"PK\x03\x04\x14\x00", {}, "a workbook .* save the sheet as CSV"),
        (b"PAR1\x15\x00 cut short", {}, "Parquet"),
        (b"k,a\n" + b"x,1\n" * 2000 + b"\xe9,1\n", {"key": "k"}, "not UTF-8"),
        ("1.5,2\n3,4\n", {}, "no header row.* input.columns"),
        ("id,b\n1,x\n", {}, "no field to learn from; left out as text: 'b'"),
        ("a:b\n1:2\n3:4\n", {}, "the fields are 'a:b'; the delimiter must be"),
        ("m,host=a x=1,y=2\n", {}, 'set input.format = "influx"'),
        ("", {}, "there are no rows"),
        (HEADER, {}, "there are no rows"),
        ('[\n{"a": 1},\n{"a": 2,\n]', {}, "JSON document cannot be read: .* line 4"),
        ('{\n"rows": [{"a": 1}, {"a": 2}]}', {}, "set input.records to 'rows'"),
        (
            json.dumps({"hourly": {"heat": [1] * 99}}),
            {},
            "one record, with series in 'hourly.heat'",
        ),
        ("a\n" + "1" * (limits.MESSAGE_BYTES + 1), {}, "a line may have"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "damaged gzip"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_for_sure_names_the_cause(save, content, given, message):
    with pytest.raises(StreamerError, match=rf"rows\.txt: .*{message}"):
        read(save(content), settings(**given))


def test_the_label_must_exist_and_cannot_be_learned_from(save):
    with pytest.raises(StreamerError, match=r"--label: .* did you mean 'fault'"):
        read(save(CLEAN), label="falt")
    with pytest.raises(StreamerError, match="cannot also be a key or a feature"):
        read(save(CLEAN), settings(features=["flow", "fault"]), "fault")


def test_a_repeated_label_is_refused_since_its_copy_would_be_learned_from(save):
    with pytest.raises(StreamerError, match="several columns are called 'y'"):
        read(save("x,y,y\n1,0,0\n"), label="y")


def zeek_log(names, *rows):
    header = ["#separator \\x09", "#path\tconn", "\t".join(["#fields", *names]), "#types\tcount"]
    return "\n".join([*header, *("\t".join(map(str, row)) for row in rows), "#close\t2024\n"])


def test_joined_zeek_logs_are_one_table_even_if_the_fields_change(save):
    logs = [
        zeek_log("abc", *[(1, 2, 3)] * 9),
        zeek_log("abc", (4, 5, 6)),
        zeek_log("cxa", (9, 0, 7)),
    ]
    result = read(save("".join(logs)))
    assert result.records[-2:] == [{"a": 4, "b": 5, "c": 6}, {"a": 7, "b": None, "c": 9}]
    assert (result.places[-1], result.rejected) == ((10, 0), [])


@pytest.mark.parametrize("unit", [pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")], ids=str)
def test_parquet_gives_the_records_of_the_same_csv(save, tmp_path, unit):
    table = csv.read_csv(save(CLEAN))
    table = table.set_column(0, "time", table["time"].cast(unit))
    parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=7)
    assert read(tmp_path / "rows.parquet", GIVEN, "fault") == read(save(CLEAN), GIVEN, "fault")


def test_parquet_keeps_nested_fields_texts_and_the_numbers_of_empty_rows(tmp_path):
    columns = {
        "unit": pa.array(['a,"\nb', None, "007"]).dictionary_encode(),
        "pump": [{"flow": 0.1, "on": True}, None, {"flow": 1e-300, "on": None}],
        "spectrum": [[1.0], None, [2.0]],
    }
    parquet.write_table(pa.table(columns), tmp_path / "rows")
    result = read(tmp_path / "rows", settings(key="unit"))
    assert result.records == [
        {"pump.flow": 0.1, "pump.on": 1},
        {"pump.flow": 1e-300, "pump.on": None},
    ]
    assert (result.keys, result.reasons) == (['a,"\nb', "007"], {(1, 0): "no_key"})
    assert "'spectrum'" in said(result, "left_out")[0]


def test_parquet_has_typed_numbers_whatever_the_decimal_mark_and_uuids_as_keys(tmp_path):
    unit = uuid.UUID(int=7)
    columns = {
        "unit": pa.array([unit.bytes], pa.binary(16)),
        "flow": [5.267],
        "price": [Decimal("1.250")],
        "text": ["2,5"],
    }
    if hasattr(pa, "uuid") and int(pa.__version__.split(".")[0]) >= 21:  # older ones write neither
        columns |= {
            "unit": columns["unit"].cast(pa.uuid()),
            "text": pa.array(["2,5"], pa.string_view()),
        }
    parquet.write_table(pa.table(columns), tmp_path / "rows")
    given = settings(key="unit", decimal=",")
    result = read(tmp_path / "rows", given)
    assert (result.keys, result.records) == (
        [str(unit)],
        [{"flow": 5.267, "price": 1.25, "text": 2.5}],
    )
    assert (
        decode([value for _, value in file_messages(tmp_path / "rows", given)], given).records
        == result.records
    )


@pytest.mark.parametrize("indent", [None, 4])
def test_a_documents_records_are_read_in_the_order_of_their_times(save, indent):
    points = [{"time": time, **row} for time, row in zip(TIMES, ROWS, strict=True)]
    document = json.dumps(
        {"unit": "a", "data": {"points": points[::2] + points[1::2]}}, indent=indent
    )
    result = read(save(document), settings(time="time", records="data.points", key="unit"))
    assert (result.records, set(result.keys)) == (ROWS, {"a"})


def test_bad_first_lines_do_not_make_json_lines_a_document(save):
    result = read(save('{"flow": 1,\n{"flow"\n' + as_json_lines()), GIVEN, "fault")
    assert (result.records, list(result.reasons.values())) == (ROWS, ["malformed"] * 2)


@pytest.mark.parametrize("cut", [3, 20])
@pytest.mark.parametrize("form", ["clean", "columns reversed", "tabs", "JSON Lines"])
def test_several_files_are_one_input_whatever_the_layout_of_each(save, form, cut):
    lines = list(filter(None, VARIANTS[form].splitlines()))
    rest = lines[cut:] if form == "JSON Lines" else [lines[0], *lines[cut + 1 :]]
    paths = [
        save(HEADER, "quiet.csv"),
        save("".join(CLEAN.splitlines(keepends=True)[: cut + 1]), "first.csv"),
        save("\n".join(rest)),
    ]
    chunks = list(read_files(paths, GIVEN, "fault"))
    result = gather([chunk.decoded for chunk in chunks], chunks[-1].features)
    assert (result.records, result.places) == (ROWS, [(row, 0) for row in range(30)])
    assert chunks[-1].first_rows == (0, 0, cut)


def test_history_chooses_the_features_and_faults_are_bound_to_them(save):
    files = {"history": save(CLEAN), "faults": save("x,heat,site\n1,2,a\n", "faults.csv")}
    given = Settings(input={"time": "time", "key": "site"}, detector=files)
    features, priors = load_priors(given, label="fault")
    assert [feature.name for feature in features] == ["flow", "heat"]
    assert priors.history.values.tolist() == [list(row.values()) for row in ROWS]
    np.testing.assert_array_equal(priors.faults.values, [[np.nan, 2]])
    assert (priors.history.keys, priors.faults.keys) == ([""], ["a"])
