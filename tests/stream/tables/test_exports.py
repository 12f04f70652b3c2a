"""Imitations of what loggers, oscilloscopes, historians and statistics programs write. All hold the same readings."""

import io
import warnings
from base64 import b64decode, b64encode
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from beltwise.configs.schema import Columns
from beltwise.detectors.errors import BeltwiseWarning, InputError
from beltwise.stream.tables import delimited, open_table

READINGS = np.random.default_rng(0).normal([50, 5], 1, (48, 2)).round(2)
TIMES = [datetime(2024, 3, 12, 9) + timedelta(minutes=50 * row) for row in range(len(READINGS))]


def rows(pattern, start=0, stop=None):
    """`a` and `b` are the readings, and `A` and `B` the same with decimal commas."""
    return "".join(
        pattern.format(n=n, a=a, b=b, A=str(a).replace(".", ","), B=str(b).replace(".", ","), t=t, s=n / 1000) + "\n"
        for n, (t, (a, b)) in list(enumerate(zip(TIMES, READINGS.tolist(), strict=True)))[start:stop]
    )


class Export(NamedTuple):
    content: str | bytes
    features: tuple[str, str] = ("Temp", "Flow")
    time: str | None = None
    said: str | None = None
    settings: dict | None = None


def workbook(**sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "dd/mm/yyyy"}) as book:
        for title, cells in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(cells):
                sheet.write_row(at, 0, row)
            if title == "hidden":
                sheet.hide()
    return buffer.getvalue()


PLAIN = "Temp,Flow\n" + rows("{a},{b}")
SHEET = [["Temp", "Flow"], *READINGS.tolist()]
NAMELESS = "column 1", "column 2"
TOA5 = '"TOA5","st","CR1000X","123","OS5","CPU:p.CR1X","99","T10"\n"TIMESTAMP","RECORD","Temp","Flow"\n'
TOA5 += '"TS","RN","C","l/s"\n"","","Avg","Avg"\n'
INFLUX = "#group,false,false,false,false,false\n#datatype,string,string,dateTime:RFC3339,double,double\n"
INFLUX += "#default,_result,,,,\n,result,host,_time,Temp,Flow\n"
SETTINGS = ["Record Length,2.5e+03", "Sample Interval,1e-06", "Trigger Point,1.25e+03", ",", "Source,CH1", "Yzero,0"]
TWO_TABLES = "Start Time,Max,Min\n3/12/2024 9:00:00,52.1,47.9\n,,\nTime,Temp,Flow\n" + rows("{t},{a},{b}")

EXPORTS = {
    "Campbell": Export(TOA5 + rows('"{t}",{n},{a},{b}'), time="TIMESTAMP"),
    "a PLC's trend, with a semicolon in each time": Export(
        "Start Time:,3/12/2024 9:00:00;000\nStop Time:,3/14/2024 0:10:00;000\n\nHeader:,Date,Time,Temp,Flow\n"
        + rows("Data,{t:%m/%d/%Y},{t:%H:%M:%S};000,{a},{b}"),
        time="Time",
    ),
    "an inspection sheet, with its limits on top": Export(
        "Part,Temp,Flow\nNominal,50,5\nUSL,55,9\nLSL,45,1\n" + rows("P{n},{a},{b}"), said="line 2, 3, 4"
    ),
    "Campbell, joined": Export(
        TOA5 + rows('"{t}",{n},{a},{b}', 0, 20) + TOA5 + rows('"{t}",{n},{a},{b}', 20), time="TIMESTAMP"
    ),
    "LabVIEW": Export(
        "LabVIEW Measurement\t\nWriter_Version\t2\nDate\t2024/03/12\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
        "Samples\t48\t48\t\nDate\t2024/03/12\t2024/03/12\t\nY_Unit_Label\tVolts\tVolts\t\nX0\t0.0E+0\t0.0E+0\t\n"
        "***End_of_Header***\t\t\t\nX_Value\tTemp\tFlow\tComment\n" + rows("{s}\t{a}\t{b}"),
        said="rows end before 'Comment'",
    ),
    "LabVIEW, with decimal commas, no X and some comments": Export(
        "LabVIEW Measurement\t\nSamples\t48\t48\t\nDelta_X\t0,5\t0,5\t\nX_Value\tTemp\tFlow\tComment\n"
        + rows("\t{A}\t{B}", 0, 9) + rows("\t{A}\t{B}\ttouched", 9, 11) + rows("\t{A}\t{B}", 11)
    ),
    "a station's place above rows without a header": Export(
        "Alamosa\n37.7 105.9 2317\n" + rows("{n} {n} {a} {b}"), ("column 3", "column 4"), said="no header above line 3"
    ),
    "NI, a time for each channel": Export("X_Value\tTemp\tX_Value\tFlow\n" + rows("{s}\t{a}\t{s}\t{b}")),
    "Keysight": Export("x-axis,1,2\nsecond,Volt,Volt\n" + rows("{n}E-06,{a},{b}"), ("1", "2")),
    "Tektronix MSO": Export(
        "Model,MSO54\nFirmware Version,1.8\n\nWaveform Type,ANALOG,\nSample Interval,1e-3,1e-3\nRecord Length,48,48\n"
        "Vertical Units,V,V\n,,\nLabel,,\nTIME,CH1,CH2\n" + rows("{s:e},{a},{b}"),
        ("CH1", "CH2"),
    ),
    "Tektronix TDS": Export(
        "".join(rows(setting + ",,{s:.6f},  {a},  {b},", at, at + 1) for at, setting in enumerate(SETTINGS))
        + rows(",,,{s:.6f},  {a},  {b},", len(SETTINGS)),
        ("column 5", "column 6"),
        said="no header",
    ),
    "Rigol": Export(
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6.0e-03,1.0e-05\n" + rows("{n},{a:e},{b:e},"),
        ("CH1", "CH2"),
        said="rows end before 'Increment'",
    ),
    "LeCroy": Export(
        "LECROYWR,1234,Waveform\nSegments,1,SegmentSize,48\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,12-Mar-2024 09:00:00,0\nTime,Temp,Flow\n" + rows("{s},{a},{b}")
    ),
    "Influx": Export(INFLUX + rows(",,a,{t:%FT%T},{a},{b}", 0, 9) + "\n" + INFLUX + rows(",,a,{t:%FT%T},{a},{b}", 9)),
    "Weka": Export(
        "% Pump 1, 2024\n@relation p\n@attribute Temp numeric\n@ATTRIBUTE 'Flow rate' real\n"
        "@attribute class {ok,'not, ok'}\n\n@data\n" + rows("{a},{b},'not, ok'") + "%\n",
        ("Temp", "Flow rate"),
        said="notes below",
    ),
    "PI": Export(
        "Timestamp,Temp,Flow\n" + rows("{t:%d-%b-%y %H:%M:%S},{a},{b}"), time="Timestamp"
    ),
    "PI, American": Export(
        ",Temp,Flow\n" + rows("{t.month}/{t.day}/{t:%Y %I:%M:%S %p},{a},{b}"), time="column 1"
    ),
    "Ignition": Export('"t_stamp","Temp","Flow"\n' + rows('"{t:%b %d, %Y %I:%M:%S %p}","{a}","{b}"'), time="t_stamp"),
    "WinCC": Export(
        ('"Temp Time";"Temp";"Flow Time";"Flow"\n' + rows("{t:%d.%m.%Y %T};{A};{t:%d.%m.%Y %T};{B}")).encode("utf-16"),
        time="Temp Time",
    ),
    "HOBO": Export(
        '\ufeff"Plot Title: 2041"\n'
        '"#","Date Time, GMT-05:00","Temp, °F (LGR S/N: 2041)","Flow","Stopped","End Of File"\n'
        + rows("{n},{t:%m/%d/%y %I:%M:%S %p},{a},{b}", 0, -1)
        + rows("{n},{t:%m/%d/%y %I:%M:%S %p},{a},{b},Logged,Logged", -1),
        ("Temp, °F (LGR S/N: 2041)", "Flow"),
        "Date Time, GMT-05:00",
    ),
    "Keyence": Export(
        (
            "#BeginHeader,73\n" + "サンプリング周期,1000\n" * 70 + "単位,,V,V\n#EndHeader,日時(μs),温度,流量\n"
            + rows("{t:%Y/%m/%d %T},{n}000,{a},{b}") + "#BeginMark,3\nCH名,マーク\n#EndMark\n"
        ).encode("cp932"),
        ("温度", "流量"),
        "#EndHeader",
        "notes below",
        {"encoding": "cp932"},
    ),
    "Graphtec": Export(
        'Vendor,"GRAPHTEC"\nModel,GL240\nStart time,2024-03-12,09:00:00\nAMP settings\nCH,Signal,Input,Span,,Unit\n'
        'CH1,"CH 1",TEMP,70.0,20.0,degC\nCH2,"CH 2",DC,10.0,0.0,V\nData\nNumber,Date&Time,ms,CH1,CH2,Alarm1-10\n'
        'NO.,Time,ms,"degC","V","A1234567890"\n' + rows("{n},{t:%Y/%m/%d %T},0,+{a},+ {b},LLLLLLLLLL"),
        ("CH1", "CH2"),
        "Date&Time",
    ),
    "Fluke": Export(
        "FLUKE 289,V1.16\nStart Time,Max,Min\n3/12/2024 9:00:00,52.1,47.9\n\nReading,Start Time,Temp,Flow\n"
        + rows("{n},{t.month}/{t.day}/{t:%Y %T},{a} °C,{b} l/s"),
        time="Start Time",
    ),
    "Fluke, saved again": Export(TWO_TABLES, time="Time", settings={"header": 4}),
    "Grafana": Export('sep=,\n"Time","Temp","Flow"\n' + rows("{t},{a} °C,{b}%"), time="Time"),
    "date and time apart": Export("Date;Time;Temp;Flow\n" + rows("{t:%d/%m/%Y;%H:%M};{A};{B}"), time="Time"),
    "R write.table": Export('"Temp" "Flow"\n' + rows('"{n}" {a} {b}')),
    "R write.csv2": Export('"";"Temp";"Flow"\n' + rows('"{n}";{A};{B}')),
    "MATLAB save -ascii": Export(rows("   {a:.7e}   {b:.7e}"), NAMELESS, said="no header"),
    "MATLAB writematrix": Export("\ufeff" + rows("{a},{b}"), settings={"header": ["Temp", "Flow"]}),
    "Octave": Export("# name: x\n# rows: 48\n# columns: 2\n" + rows(" {a} {b}") + "\n\n", NAMELESS, said="no header"),
    "numpy": Export("# Temp Flow\n" + rows("{a:.18e} {b:.18e}")),
    "pandas, by position": Export("0,1\n" + rows("{a},{b}"), ("0", "1"), said="data.header = 0"),
    "ImageJ": Export(
        " ,Temp,Flow\n" + rows("{n},{a},{b}") + "Mean,49.88,5.30\nSD,1.57,1.08\nMin,45.35,2.8\nMax,52.99,7.0\n",
        said="'Mean', 'SD', 'Min', 'Max'",
    ),
    "summary under names": Export(
        "part,Temp,Flow\n" + rows("p{n},{a},{b}") + "Average,50,5\n\nChecked by the shift leader,,\n", said="'Average'"
    ),
    "summaries named in the last column": Export(
        "Temp,Flow,label\n" + rows("{a},{b},good") + "50,5,Mean\n1,1,SD\n", said="'Mean', 'SD'"
    ),
    "a total named in the last column": Export(
        "Temp,Flow,part\n" + rows("{a},{b},p{n}") + "2400,240,Total\n", said="'Total'"
    ),
    "a summary above": Export("no,Temp,Flow\nMax,60,9\n" + rows("{n},{a},{b}"), said="line 2"),
    "subtotals": Export(
        "no,Temp,Flow\n" + rows("{n},{a},{b}", 0, 9) + "Subtotal,450,45\n" + rows("{n},{a},{b}", 9), said="line 11"
    ),
    "a comment among the rows": Export(
        "Temp,Flow\n" + rows("{a},{b}", 0, 9) + "# restart\n" + rows("{a},{b}", 9), said="line 11"
    ),
    "notes below": Export(PLAIN + "\nExported on 2024-03-14, by the lab, page 1\nEnd,\n", said="notes below"),
    "a table below": Export(PLAIN + "\n1,2,3\n4,5,6\n", settings={"footer": 2}),
    "limits, and summaries in another language": Export(
        "no,Temp,Flow\nUSL,60,9\n" + rows("{n},{a},{b}") + "Promedio,50,5\nN,48,48\n", said="line 2|'Promedio', 'N'"
    ),
    "totals without a word": Export("t,Temp,Flow\n" + rows("{t},{a},{b}") + ",,\n,2400,240\n", said="notes below"),
    "sqlcmd": Export(
        "t Temp Flow\n--- ----- ----\n" + rows("{t} {a} {b}") + "\n(48 rows affected)\n", time="t", said="notes below"
    ),
    "BenchLink": Export(
        "Name:,Data\nChannel,Name,Function\n101,,Temp\nScan,Time,Temp,Flow\n" + rows("{n},{t:%m/%d/%Y %T}:000,{a},{b}"),
        time="Time",
    ),
    "a name that is a unit": Export("Temp,V\ndegC,V\n" + rows("{a},{b}"), ("Temp", "V")),
    "a name that is a number": Export("Device,LX-200,\n,,\nt,101,Flow\n" + rows("{t},{a},{b}"), ("101", "Flow")),
    "a note above a unit": Export("Pump,house,late,shift\nt,Temp,V\n" + rows("{t},{a},{b}"), ("Temp", "V")),
    "PicoScope": Export("Time,Temp,Flow\n(ms),(V),(mV)\n\n" + rows("{s},{a},{b}")),
    "spaces": Export(PLAIN.replace(",", " ")),
    "device line": Export("Device,LX-200\n" + PLAIN, said="line 2 is taken for the header.*data.header = 1"),
    "device line, stated": Export("Device,LX-200\n" + PLAIN, settings={"header": 2}),
    "units row": Export(",Temp,Flow\nunit,degC,l/s\n" + rows("{n},{a},{b}")),
    "descriptions, stated": Export(
        PLAIN.replace("\n", "\nInlet,Outlet\n", 1), said="not read: line 2", settings={"header": 1}
    ),
    "semicolons and points": Export("Temp;Flow\n" + rows("{a:.3f};{b:.3f}"), said="data.decimal"),
    "Windows-1252": Export(PLAIN.replace("Temp", "T °C").encode("cp1252"), ("T °C", "Flow"), said="Windows-1252"),
    "a larger hidden sheet": Export(workbook(shown=SHEET, hidden=[["a", "b"], *[[1, 2]] * 99]), said="'shown'"),
    "a sheet by name": Export(workbook(big=[["a", "b"], *[[1, 2]] * 99], log=SHEET), settings={"sheet": "log"}),
    "a wide note in a sheet": Export(
        workbook(log=[["Line", "3", "shift", "late", "by", "lab"], *SHEET, [], ["Seen", "by", "the", "lab"]]),
        said="notes below",
    ),
    "a wide note of words": Export(workbook(log=[["Pump", "house", "late", "shift", "lab"], *SHEET])),
    "date and time in a sheet": Export(
        workbook(log=[["Day", "At", *SHEET[0]], *([t.date(), t.time(), *READINGS[n]] for n, t in enumerate(TIMES))]),
        time="At",
    ),
}  # fmt: skip


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "export").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("block_size", [200, 1 << 20])
@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_reads_as_its_clean_copy(file, monkeypatch, kind, block_size):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    content, features, time, said, settings = EXPORTS[kind]
    with (
        pytest.warns(BeltwiseWarning, match=said) if said else warnings.catch_warnings(),
        open_table(file(content), Columns(time=time, **settings or {})) as table,
    ):
        assert tuple(name for name, objection in table.survey().items() if not objection) == features
        assert_array_equal(table.read(features).numbers, READINGS)
        assert len(table.read((), table.columns[:1])) == len(READINGS)
        if time:
            assert list(map(datetime.fromisoformat, table.read((), [time]).texts[time])) == TIMES


def read(path, numbers=(), texts=(), **settings):
    with open_table(path, Columns(**settings)) as table:
        return table.read(numbers, texts)


CLEAN = {
    "one column with spaces": "Temp C\ngrade 1\ngrade 2\ngrade 1\n",
    "a class of one row, named like a summary": "label,a\nGood,1.5\nPoor,2\nAverage,3\n",
    "a state named like a summary": "state,a\n" + rows("s{n},{a}") + "SD,1\n",
    "a last class named like a summary": "a,label\n" + rows("{a},Partial", 0, 40) + rows("{a},Total", 40),
    "that class long before": "label,a\nTotal,1.5\n" + "None,2.5\n" * 20_000 + "Total,3.5\n",
    "a word among the ids, last": "id,a,b\n" + rows("1{n:02},{a},{b}") + "spare,1,2\n",
    "a word among the ids, first": "id,a,b\nref,1,2\n" + rows("1{n:02},{a},{b}"),
    "a last row without readings": "name,a,b\nAnn,1,2\nBo,3,4\nthe very last one here,,\n",
    "line breaks in the last cells": 'name,a,note\nAnn,1.5,x\nBo,,"one\nTotal"\nCy,,y\n',
    "a column named as its class": "a,defect\n1.5,defect\n2.5,ok\n3,defect\n",
    "a few numbers among words": "kind,size\n" + "bolt,Min\nnut,Max\nbolt,1.5\nnut,Total\n" * 5,
    "a name that is a value too": "Max\nMin\nMax\n",
    "a total that is no sum": "a,damage\n1.5,Partial\n2,Partial\n9,Total\n",
    "columns named as units": "V,A,W\n1,2,3\n4,5,7\n",
    "falling wavenumbers": "id,4000,3990,3980,3970\ns1,.1,.2,.3,.4\ns2,.2,.3,.4,.5\n",
    "numbered channels": "time,101,102\n" + rows("{t},{a},{b}"),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_a_clean_table_reads_as_polars_reads_it_without_a_warning(file, kind):
    expected = pl.read_csv(path := file(CLEAN[kind]), infer_schema=False)
    with open_table(path) as table:
        assert list(table.columns) == expected.columns
        assert len(table.read((), table.columns)) == expected.height


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO_TABLES, "line 4.*'Temp'.*data.header"),
        (PLAIN + "Bad Input,Bad Input\n", "line 50.*'Bad Input'.*data.missing.*data.footer"),
        (PLAIN.replace("\n", "\n<0.1,<0.2\n", 1), "line 2.*'<0.1'"),
    ],
    ids=["two tables", "codes in the last row", "limits in the first row"],
)
def test_a_row_that_may_be_data_is_refused_with_its_setting(file, content, message):
    with pytest.raises(InputError, match=message), open_table(file(content)) as table:
        table.read(table.columns[-2:])


@pytest.mark.parametrize("summary", ["Total,3.5", "Average,1.75"])
def test_under_a_few_rows_the_numbers_show_a_summary(file, summary):
    with pytest.warns(BeltwiseWarning, match="notes below"):
        assert len(read(file(f"part,x\nbolt,1.5\nnut,2\n{summary}\n"), ["x"])) == 2


def test_a_spreadsheets_errors_are_missing_in_csv_too(file):
    chunk = read(file("x,label\n1.5,a\n#DIV/0!,#REF!\n#VALUE!,b\n"), ["x"], ["label"])
    assert_array_equal(chunk.numbers.ravel(), [1.5, np.nan, np.nan])
    assert chunk.texts["label"].tolist() == ["a", None, "b"]


def test_whole_numbers_without_a_header_are_features(file):
    with open_table(file("3,0\n1,9\n4,7\n"), Columns(header=0)) as table:
        assert table.survey() == dict.fromkeys(NAMELESS)


def test_a_first_row_that_happens_to_rise_is_data(file):
    path = file("4.8,5.3,49.1,51.2\n" + rows("{b},{b},{a},{a}"))
    with pytest.warns(BeltwiseWarning, match="no header"):
        assert read(path, ["column 3"]).numbers.ravel().tolist() == [49.1, *READINGS[:, 0]]


@pytest.mark.parametrize(
    "first", ["2024-03-12 08:00,,", "2024-03-12 08:00,Bad,I/O Timeout", ",NA,-9999.0", "Bad,Bad,Bad"]
)
def test_rows_without_readings_are_kept_at_both_ends(file, first):
    path = file(f"time,Temp,Flow\n{first}\n{rows('{t},{a},{b}')}{first}\n")
    numbers = read(path, ["Temp", "Flow"], missing=["bad", "I/O Timeout", -9999]).numbers
    assert_array_equal(numbers, [[np.nan] * 2, *READINGS, [np.nan] * 2])


def test_codes_for_gaps_spare_classes_and_ids(file):
    path = file("x,level,item,label\n-1,-1,-1,-1\n2,3,4,1\n")
    chunk = read(path, ["x"], ["level", "item", "label"], item="item", missing=[-1])
    assert_array_equal(chunk.numbers, [[np.nan], [2]])
    assert [text[0] for text in chunk.texts.values()] == [None, "-1", "-1"]


def test_a_class_named_like_a_summary_is_data(file):
    assert len(read(file("label,x\nmin,1\nmax,2\nmin,3\nmax,4\n"), ["x"])) == 4
    assert len(read(file("label,x\n" + "low,1\n" * 20_000 + "mean,2\n" * 3), ["x"])) == 20_003
    assert len(read(file("who,x\nAnn,1\nBo,2\nMax,3\n"), ["x"])) == 3
    assert len(read(file("who,x\nAnn,1\nBo,2\nSum,3\n"), ["x"], footer=0)) == 3


@pytest.mark.parametrize("keys", [["A0", "1001", "#2", "1003", "1004", "B5", "1006", "C7"], ["A", "2", "3", "4", "V"]])
def test_ids_that_mix_words_and_numbers_are_data_at_both_ends(file, keys):
    path = file("key,label\n" + "".join(f"{key},c{at}\n" for at, key in enumerate(keys)))
    assert read(path, (), ["key"]).texts["key"].tolist() == keys


@pytest.mark.parametrize(
    ("cells", "decimal"),
    [("1.234,5\n2,5", None), ("1 234,5\n2,5", None), ("1'234.5\n2.5", None), ("1.234,5\n2,5", ",")],
)
def test_thousands_are_read_where_they_are_plain(file, cells, decimal):
    path = file("x;y\n" + "".join(f"{cell};1\n" for cell in cells.split("\n")))
    assert read(path, ["x"], decimal=decimal).numbers.ravel().tolist() == [1234.5, 2.5]


def test_the_decimal_mark_settles_a_number_that_could_be_either(file):
    path = file("x;y\n1.234;1\n987;2\n")
    with pytest.raises(InputError, match=r"'1\.234'.*data\.decimal"):
        read(path, ["x"])
    assert [read(path, ["x"], decimal=mark).numbers[0, 0] for mark in ",."] == [1234, 1.234]


def test_one_column_with_decimal_commas_needs_the_mark(file):
    path = file("x\n1,5\n2,25\n")
    with pytest.raises(InputError, match=r"data\.decimal"):
        read(path, ["x"])
    assert read(path, ["x"], decimal=",").numbers.ravel().tolist() == [1.5, 2.25]


def test_a_change_of_unit_is_refused(file):
    with pytest.raises(InputError, match=r"line 4, column 'p': '1\.1 kW'"):
        read(file("t,p\n1,900 W\n2,950 W\n3,1.1 kW\n"), ["p"])


def times(path, **settings):
    return read(path, (), ["t"], time="t", **settings).texts["t"].tolist()


def dated(*cells):
    return "t;x\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("01/02/2024", "day-first", "2024-02-01"),
        ("01/02/2024", "month-first", "2024-01-02"),
        ("24/03/01 10:00", "year-first", "2024-03-01 10:00:00"),
        ("2024/03/01", "day-first", "2024-03-01"),
        ("1.2.2024 9:00:00,25", None, "2024-02-01 09:00:00.250000"),
        ("20240301100000", "%Y%m%d%H%M%S", "2024-03-01 10:00:00"),
        ("2024-03-01", "%d.%m.%Y", "2024-03-01"),
        ("3/13/2024 9:00 GMT-05:00", None, "2024-03-13 09:00:00-05:00"),
        ("1:05:00 PM", None, "13:05:00"),
        ("2024-03-01 10:00:00 +05:30", None, "2024-03-01 10:00:00+05:30"),
        *[(cell, None, cell) for cell in ("2024-03-01T10:00:00.123456789Z", "1709287200", "25:00:00", "2024Q1", "w07")],
    ],
)
def test_times_come_as_iso_8601_or_as_they_are(file, cell, time_format, expected):
    assert times(file(dated(cell, "")), time_format=time_format) == [expected, None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/02/2024"], "line 2, column 't': the dates.*data.time_format"),
        (["24/03/01", "24/03/02"], "which number is the day"),
        (["13/02/2024", "02/14/2024"], "data.time_format"),
        (["13/02/2024", "31/02/2024"], "line 3, column 't': '31/02/2024' is not a time"),
    ],
)
@pytest.mark.parametrize("block_size", [1, 1 << 20])
def test_doubtful_dates_are_refused(file, monkeypatch, cells, message, block_size):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    with pytest.raises(InputError, match=message):
        times(file(dated(*cells)))


def test_a_late_date_settles_the_order_of_early_ones(file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 1)
    assert times(file(dated("01/02/2024", "01/12/2024", "01/13/2024"))) == ["2024-01-02", "2024-01-12", "2024-01-13"]


@pytest.mark.parametrize("slip", ["GOOD", "good.", "go od", "\uff47ood"])
def test_a_slip_in_a_label_takes_the_usual_spelling(file, slip):
    with pytest.warns(BeltwiseWarning, match=f"{slip!r}, in 1 row.*is read as 'good'"):
        labels = read(file(f"label\n{slip}\ngood\nbad\ngood\n"), (), ["label"]).texts["label"]
    assert labels.tolist() == ["good", "good", "bad", "good"]


def test_letters_symbols_and_ids_keep_their_case(file):
    chunk = read(file("id,label\nabc,a\nABC,A\nabc,Co\nabc,CO\n"), (), ["id", "label"])
    assert [text.tolist() for text in chunk.texts.values()] == [["abc", "ABC", "abc", "abc"], ["a", "A", "Co", "CO"]]


def test_parquet_with_periods_and_a_zone_that_is_an_offset(file):
    period = pl.Extension("pandas.period", pl.Int64, '{"freq": "M"}')
    zoned = pl.Series(TIMES[:3]).dt.replace_time_zone("UTC")
    frame = pl.DataFrame({"p": pl.Series([648, 650, 648]).ext.to(period), "t": zoned, "x": [1.5, 2.5, 0.5]})
    # polars cannot write such a zone, so another of the same length is replaced in the file's Arrow schema.
    frame = frame.with_columns(pl.col("t").dt.convert_time_zone("Israel"))
    frame.write_parquet(path := file(""))
    schema = pl.read_parquet_metadata(path)["ARROW:schema"].encode()
    path.write_bytes(path.read_bytes().replace(schema, b64encode(b64decode(schema).replace(b"Israel", b"+05:30"))))
    with open_table(path, Columns(time="t")) as table:
        assert table.survey() == {"p": "it is a time", "t": "it is a time", "x": None}
        assert list(map(datetime.fromisoformat, table.read((), ["t"]).texts["t"])) == zoned.to_list()
