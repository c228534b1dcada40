import numpy as np
import pytest
from reading import read_dataset

from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.sources.opening import open_features

CLEAN = "id,attribute,object,split\n1,Navy Blue,007,train\n2,NA,café,val\n3,None,007,test\n"


def read(tmp_path, content, features=None):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    np.save(tmp_path / "f.npy", np.ones((3, 2)) if features is None else features)
    data = read_dataset(tmp_path / "t.csv", open_features(tmp_path / "f.npy"), default_split="train")
    rows = zip(data.attribute, data.object, data.split, strict=True)
    return [(data.attributes[a], data.objects[o], split) for a, o, split in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("Navy ", "Navy\u00a0"),
        CLEAN.replace("Blue", "Blue\0"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("attribute,object,split", "Attribute,OBJECT,Split").replace("val", "Validation"),
        CLEAN.replace("3,", "id,attribute,object,split\n3,"),
        CLEAN.replace("Navy Blue", '"Navy Blue"').replace("\n1,", '\n"1,\n""a""",'),
        CLEAN.encode("utf-16-le"),
        ("id,attribute,object,split\n" + "\n" * 300_000 + CLEAN.partition("\n")[2]).encode("cp1252"),
        "Spring catalogue\n\n" + CLEAN,
    ],
    ids=lambda content: ascii(content[:60]),
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == [("Navy Blue", "007", "train"), ("NA", "café", "val"), ("None", "007", "test")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_short_labels_in_mixed_scripts_keep_their_letters(tmp_path, encoding):
    content = '"attribute",object,split\n' + "Ж,Crème,val\n" * 3
    assert read(tmp_path, content.encode(encoding)) == [("Ж", "Crème", "val")] * 3


@pytest.mark.parametrize(
    ("encoding", "colours", "product"),
    [
        ("cp1252", "crème écru doré", "écharpe"),
        ("cp1251", "красный синий зелёный", "Её платье"),
        ("cp1253", "κόκκινο μπλε πράσινο", "φόρεμα"),
        ("gb18030", "红色 蓝色 绿色", "连衣裙"),
        ("big5hkscs", "紅色 藍色 綠色", "連衣裙"),
        ("cp932", "赤い 青い 緑の", "ワンピース"),
        ("cp949", "빨간색 파란색 초록색", "원피스입니다"),
    ],
)
def test_a_code_page_is_read_and_named_once(tmp_path, caplog, encoding, colours, product):
    expected = [(colour, product, "train") for colour in colours.split()] * 10
    content = "attribute,object,split\n" + "".join(",".join(row) + "\n" for row in expected)
    with caplog.at_level("INFO", "symnet_fast"):
        assert read(tmp_path, content.encode(encoding), np.ones((30, 2))) == expected
    assert caplog.text.count(f"read as {encoding}, which gives '{expected[0][0]}'") == 1


def test_labels_that_differ_only_in_case_are_merged_and_reported(tmp_path):
    with pytest.warns(SymNetWarning, match="merged the attribute labels 'RED'"):
        rows = read(tmp_path, CLEAN.replace("Navy Blue", "RED").replace("NA", "Red").replace("None", "Red"))
    assert [attribute for attribute, _, _ in rows] == ["Red"] * 3


def test_a_missing_split_column_is_reported(tmp_path):
    with pytest.warns(SymNetWarning, match="every row counts as train"):
        assert read(tmp_path, "attribute,object\n" + "Red,x\n" * 3) == [("Red", "x", "train")] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header"),
        (CLEAN.replace("attribute", "colour"), "columns 'attribute', and has 'id', 'colour', .*`attribute_column`"),
        (CLEAN.replace("id", "object"), "more than one column named 'object'"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("NA", ""), "line 3: the attribute is empty"),
        (CLEAN.replace("NA", "N,A"), "line 3: 5 cells under 4"),
        (CLEAN.replace("NA", '"NA'), "unclosed quote"),
        (CLEAN.replace("NA", '"NA').replace("None", 'None"'), "line 4: the attribute spans lines"),
        ('attribute,object,note\na,b,ok\nc,d,"big\ne,f,ok\n', "unclosed quote in the row after line 2"),
        (CLEAN.replace("val", "holdout"), "line 3: the split is 'holdout'"),
        (CLEAN + "4,a,b,test\n", "has 4 rows but .* has 3"),
        (CLEAN.encode() + "4,Rosé,x,val\n".encode("cp1252"), "line 5: this is not UTF-8"),
        (CLEAN.encode("cp1252") + "4,Grün,x,val\n".encode(), "line 3: this is not UTF-8"),
        ((CLEAN + "4,красный,платье,val\n" * 9).encode("cp1251", "replace") + "5,синий,x,val\n".encode(), "not UTF-8"),
        (bytes(range(256)), "not a text table"),
        pytest.param(
            (CLEAN + "4,a,b,val\n" * 20_000 + "5,a\ud800,b,val\n").encode("utf-16", "surrogatepass"),
            "not a text table",
            id="UTF-16 that is damaged late",
        ),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, content, message):
    with pytest.raises(SymNetError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.array([[0, 0], [0, 0], [np.nan, 0]]), "row 2 .*NaN or infinite"),
        (np.array([[0, 0], [1e300, 0], [0, 0]]), "row 1 .*NaN or infinite"),
        (np.ones(3), r"shape \[3\]"),
        (np.ones((3, 2), int), "floating point"),
        (np.array([[{}]] * 3), "not a whole .npy file of numbers"),
    ],
)
def test_bad_features_name_their_fault(tmp_path, features, message):
    with pytest.raises(SymNetError, match=message):
        read(tmp_path, CLEAN, features)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:20], lambda b: b[:-8], lambda b: b.replace(b"4)", b"4 ")]
)
def test_damaged_features_are_refused_and_left_alone(tmp_path, damage):
    np.save(path := tmp_path / "f.npy", np.ones((30, 4)))
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(SymNetError, match="not a whole"):
        open_features(path)
    assert path.read_bytes() == content


VECTORS = "navy 1 0\nblue . . 9 9\nblue 0 1\nfaux 2 2\nleather 4 0\nRed 7 7\nred 8 8\noff_white 5 6\n"


@pytest.mark.parametrize("content", [VECTORS, "8 2\n" + VECTORS, "\ufeff" + VECTORS.replace("\n", " \r\n")])
def test_word_vectors_average_a_names_words(tmp_path, content):
    (tmp_path / "v.txt").write_bytes(content.encode())
    vectors = read_word_vectors(tmp_path / "v.txt", ["Navy Blue", "Faux.Leather", "Red", "Off_White"])
    assert vectors.tolist() == [[0.5, 0.5], [3, 1], [7, 7], [5, 6]]


def test_unknown_words_are_listed(tmp_path):
    (tmp_path / "v.txt").write_text(VECTORS)
    with pytest.warns(SymNetWarning, match="lacks the words 'Deep'"):
        assert read_word_vectors(tmp_path / "v.txt", ["Deep Blue"]).tolist() == [[0, 1]]
    with pytest.raises(SymNetError, match="no vector for the attributes 'Mauve', 'Teal'"):
        read_word_vectors(tmp_path / "v.txt", ["Mauve", "Red", "Teal"])
    with pytest.warns(SymNetWarning, match="'navy-blue', 'blue navy' share a word vector"):
        read_word_vectors(tmp_path / "v.txt", ["navy-blue", "blue navy"])


@pytest.mark.parametrize("content", [b"a 1 2\nred 1\n", b"a 1 2\nred 1 nan\n"])
def test_a_bad_vector_names_its_line(tmp_path, content):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(SymNetError, match="line 2: expected a word and then 2 finite numbers"):
        read_word_vectors(tmp_path / "v.txt", ["red"])


def test_binary_vectors_are_named(tmp_path):
    (tmp_path / "v.bin").write_bytes(b"1 2\nred \x00\x00\x80?\x00\x00\x80?\n")
    with pytest.raises(SymNetError, match="is binary, as word2vec's"):
        read_word_vectors(tmp_path / "v.bin", ["red"])


def test_gloves_own_file(test_data):
    vectors = read_word_vectors(test_data / "formats/glove_40_words.txt", ["Book", "car"])
    assert vectors.shape == (2, 300)
    assert vectors[:, 0].tolist() == pytest.approx([0.048733, 0.46443])
