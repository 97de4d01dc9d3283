"""No row of a table is dropped or invented: the rows are right, or a message names the flag that helps."""

import pytest

BED = "chr1\t100\t200\nchr1\t300\t400\nchr2\t5\t60\n"
REGIONS = ["chr1:100", "chr1:300", "chr2:5"]
VCF = (
    "##fileformat=VCFv4.2\n"
    + '##INFO=<ID=DP,Number=1,Type=Integer,Description="Depth, "raw">\n' * 300
    + "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    + "chr1\t100\t.\tA\tC,G\t.\tPASS\tDP=3;AF=0.5\nchr1\t300\trs1\tA\tT\t9\tPASS\tDP=1;AF=1\n"
    + "chr2\t5\t.\tG\tT\t.\tq10\tDP=2;AF=1\n"
)
GFF = (
    '##gff-version 3\n#!genome-build "38\n'
    + "chr1\t.\tgene\t100\t200\t.\t+\t.\tID=a;Name=A\n###\nchr1\t.\tgene\t300\t400\t.\t-\t.\tID=b;Name=B\n"
    + "# the next is new\nchr2\t.\tgene\t5\t60\t.\t+\t.\tID=c;Name=C\n##FASTA\n>chr1\nACGT\n"
)
GTF = "".join(line + '\tgene_id "a"; x "b"; y "c"; z "d"; w "e";\n' for line in BED.splitlines())
SHEET_1 = (
    "[Header],,\nIEMFileVersion,4,\nDate,5/1/2024,\n,,\n[Reads],,\n151,,\n151,,\n,,\n[Settings],,\n"
    "Adapter,CTGT,\n,,\n[Data],,\nSample_ID,index,Description\nS1,AAC,\nS2,GGT,\n"
)
SHEET_2 = (
    "[Header]\r\nFileFormatVersion,2\r\n\r\n[Reads]\r\nRead1Cycles,151\r\n\r\n[BCLConvert_Settings]\r\n"
    "AdapterRead1,CTGT\r\n\r\n[BCLConvert_Data]\r\nLane,Sample_ID,Index\r\n1,S1,AAC\r\n1,S2,GGT\r\n\r\n"
    "[Cloud_Settings]\r\nGeneratedVersion,1.7\r\n"
)
CLOUD = "\r\n[Cloud_Data]\r\nSample_ID,ProjectName\r\nS1,p\r\nS2,p\r\n"


@pytest.fixture
def rows(dry_run):
    """What the template gives for each row, or the message."""

    def read(text, template, *flags):
        got = dry_run(*flags, "--table", "t", f"x {template}", t=text)
        return got if isinstance(got, str) else [line[2:].replace("'", "") for line in got]

    return read


@pytest.mark.parametrize(
    ("text", "template", "expected"),
    [
        (VCF, "{CHROM}:{POS}", REGIONS),
        (VCF, "{#CHROM}:{pos}", REGIONS),
        (VCF, "{1}:{2}", REGIONS),
        ("# made by hand\n#chrom\tstart\tend\n" + BED, "{1}:{2}", REGIONS),
        ("# n, and more\nn,m\n1,2\n# a note,\n3,4\n# another\n", "{n}", ["1", "3"]),
        (SHEET_1, "{Sample_ID}-{index}", ["S1-AAC", "S2-GGT"]),
        (SHEET_2, "{Sample_ID}-{index}", ["S1-AAC", "S2-GGT"]),
        ("Date,today\n\na,b\nx,y\n", "{a}", ["x"]),
        ("tag\n[a]\nb\n", "{tag}", ["[a]", "b"]),
        ('a,b\n"#1","x\n# y\n\nz"\n', "{a}", ["#1"]),
        ("gene,2020\na,b\n", "{2020}", ["b"]),
    ],
)
def test_evidence_gives_the_rows(rows, text, template, expected):
    assert rows(text, template) == expected


@pytest.mark.parametrize(
    ("text", "template", "flags", "expected"),
    [
        (BED, "{1}:{2}", "--no-header", REGIONS),
        ('browser position chr1:1-9\ntrack name="a b"\n# note\n' + BED, "{1}:{2}", "--no-header", REGIONS),
        (GFF, "{1}:{4}", "--no-header", REGIONS),
        (GTF, "{1}:{2}", "--no-header", REGIONS),
        ("S1,,\nS2,a,b\nS3,c,d\n", "{1}", "--no-header", ["S1", "S2", "S3"]),
        ("S1,NA,NA\nS2,3,4\nS3,5,6\n", "{1}", "--no-header", ["S1", "S2", "S3"]),
        ("a,3\nb,2\nc,1\n", "{1}{2}", "--no-header", ["a3", "b2", "c1"]),
        ("a\nb\na\n", "{}", "--no-header", ["a", "b", "a"]),
        ("organ,side\nliver,left\n", "{1}", "--header-line 1", ["liver"]),
        ("A,x\nname,kind\nz,y\n", "{name}", "--header-line 2", ["z"]),
        (SHEET_2 + CLOUD, "{Sample_ID}", "--section BCLConvert_Data", ["S1", "S2"]),
        ("[A]\ns,w\n1,x\n[B]\n2,y\n", "{s}", "--section A", ["1"]),
        ("s,w\n1,x\n[Settings]\ngain,high\n", "{s}", "--section ", ["1"]),
        ("s,w\n1,x\n#2,y\n", "{s}", "--comments skip", ["1"]),
        ("s,w\n1,x\n#2,\n", "{s}", "--comments rows", ["1", "#2"]),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(rows, text, template, flags, expected):
    message = rows(text, template)
    assert isinstance(message, str) and flags.split()[0] in message
    assert rows(text, template, *flags.split(" ")) == expected


def test_two_separators_that_fit_are_a_doubt(rows):
    text = "S1,a;b\nS2,c;d\n"
    assert "--separator" in rows(text, "{1}", "--no-header")
    assert rows(text, "{1}", "--no-header", "--separator", ",") == ["S1", "S2"]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (
            SHEET_1,
            ["--section", "Samples"],
            "no section 'Samples'; it has [Header], [Reads], [Settings], [Data]",
        ),
        ("[A]\nn\n1\n[A]\nn\n2\n", ["--section", "[a]"], "on lines 1 and 4"),
        ("[A]\nn,m\n1,2\n[B]\n", ["--section", "B"], "the section [B] of t is empty"),
        ("n,m\n\n1,2\n", ["--header-line", "2"], "line 2 of t is no row"),
        ("n,m\n1,2\n\nchecked by Ann,\n", [], "line 4 of t looks like a note or another table"),
        ("n,m\n1,2\n\ngain,high\nfilter,blue\n", [], "line 4 of t looks like a note or another table"),
        ("Report,\n,\na,1\n", ["--no-header"], "line 1 of t looks like a title"),
        ("n\na\nn\n", [], "line 3 of t looks like the column's name again"),
        ('n,m\n"a,1\n"b,2\n', [], "line 2 swallows the rows"),
        ('n\tm\na\t"\nb\t"\n', [], "line 2 swallows the rows"),
        (b"\x1f\x8b\x08\x00", [], "zcat t |"),
    ],
)
def test_what_is_no_single_table_is_refused(rows, text, flags, cause):
    assert cause in rows(text, "{n}", *flags)


def test_a_tables_flag_needs_a_table(dry_run):
    assert "--no-header needs --table" in dry_run("--no-header", "-f", "f", "x", f="a\n")


def test_the_section_with_all_the_names_beats_one_with_some(rows):
    assert rows(SHEET_2 + CLOUD, "{Sample_ID}:{Index}") == ["S1:AAC", "S2:GGT"]
    assert rows(SHEET_2 + CLOUD, "{Sample_ID}:{ProjectName}") == ["S1:p", "S2:p"]
