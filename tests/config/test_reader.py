import tracemalloc

import pytest
import yaml
from omegaconf import OmegaConf

from tokext.config.reader import apply_overrides, read_yaml
from tokext.errors import TokextError

YAML = "# Café\nlanguage: no\nrevision: 0123456\ncorpus:\n  path: données/a\u00a0b\n  glob:\nmodels:\n  - a\n"
DATA = {"language": "no", "revision": "0123456", "corpus": {"path": "données/a\u00a0b", "glob": None}, "models": ["a"]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "c.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_yaml(str(path), **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_scalars_stay_as_typed_however_the_file_is_saved(read, encoding, line_end):
    assert read(YAML.replace("\n", line_end).encode(encoding)) == DATA


def test_typed_applies_yamls_types(read):
    assert read("a: 1\nb: true", typed=True) == {"a": 1, "b": True}
    for text in ("a: 2024-13-01", "a: 1\na: 2"):
        with pytest.raises(TokextError, match=r"^invalid_config_file"):
            read(text, typed=True)


def test_a_file_of_comments_has_no_keys(read):
    assert read("# nothing\n") == {}


def test_a_merged_key_may_be_set_again(read):
    data = read("a: &a {k: 1}\nb:\n  c: &c {<<: *a, k: 2}\nd: {<<: *c}\n")
    assert data["d"] == data["b"]["c"] == {"k": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: `a` is set twice"),
        ("a:\n\tb: 1", "line 2: .* not tabs"),
        ("a: 1\nb:\u00a02", "line 2: a no-break space"),
        ("a:\n\u00a0\u00a0b: 1", "line 2: a no-break space"),
        ("```yaml\na: 1\n```", "line 1: .* backticks"),
        ('a: 1\npath: "C:\\data"', "line 2: .* single quotes"),
        ("glob: *.txt", "line 1: .* starts with `\\*`"),
        ("a: 1\n---\nb: 2", "line 2: expected a single document"),
        (b"a: 1\nb: caf\xe9", "line 2: not valid UTF-8"),
        ("a: 1".encode("utf-16-le"), "line 1: .* as UTF-8"),
        ("- a", "holds no keys"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_cause(read, content, message):
    with pytest.raises(TokextError, match=rf"^invalid_config_file: .*c\.yaml.*{message}"):
        read(content)


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "nope.yaml", tmp_path, "~no-such-user/c.yaml", "~nobody/c.yaml"):
        with pytest.raises(TokextError, match=r"^missing_config_file"):
            read_yaml(str(path))


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("a.b.c=007", {"a": {"b": {"c": "007"}}}),
        ("models=[a,b/c]", {"models": ["a", "b/c"]}),
        ("corpus={path: x}", {"corpus": {"path": "x"}}),
        ("path=lang=hi/*.txt #1", {"path": "lang=hi/*.txt #1"}),
        ("language=null", {"language": None}),
        ("language=", {"language": None}),
    ],
)
def test_override_values(override, expected):
    assert apply_overrides({}, [override]) == expected


def test_overrides_apply_in_order_and_touch_nothing_else(read):
    data = read("a: &shared {x: 1, y: 2}\nb: *shared")
    assert apply_overrides(data, ["a.x=3", "a.x=4"]) == {"a": {"x": "4", "y": "2"}, "b": {"x": "1", "y": "2"}}
    assert data["a"] == {"x": "1", "y": "2"}


@pytest.mark.parametrize("override", ["path", "=a", "a..b=1", "a b=1", "models=[a,[b]"])
def test_a_bad_override(override):
    with pytest.raises(TokextError, match=r"^invalid_override"):
        apply_overrides({}, [override])


def doubling(line, first="x" * 1000):
    return "\n".join([f"a0: {first}", *(line.format(n=n, next=n + 1) for n in range(40))])


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
MERGES = "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12))
OVERSIZED = {
    "aliases": ("a0: &a0 [x]\n" + ALIASES, "over 100,000 keys and values"),
    "aliases in a key": ("a0: &a0 [x]\n" + ALIASES + "? *a12\n: 1", "over 100,000 keys and values"),
    "merges": ("a0: &a0 {k: x}\n" + MERGES, "over 100,000 keys and values"),
    "nesting": ("a: " + "{k: " * 2000 + "}" * 2000, "nested over 50 deep"),
    "recursion": ("a: &a {x: *a}\nb: ${a}", "an alias refers to its own block"),
    "references": (doubling("a{next}: ${{a{n}}}${{a{n}}}"), "expand too far"),
    "references in lists": (doubling("a{next}: ['${{a{n}}}', '${{a{n}}}']"), "expand too far"),
    "references to one name": (doubling("a{next}: {{k: '${{a{n}.k}}${{a{n}.k}}'}}", "{k: x}"), "expand too far"),
    "computed references": (doubling("n{n}: a{n}\na{next}: ${{${{n{n}}}}}${{oc.select:a{n}}}"), "expand too far"),
    "a wide reference": (f"a: {'x' * 100_000}\nb: {'${a}' * 1000}", "expand too far"),
    "a long chain": ("".join(f"a{n}: ${{a{n + 1}}}\n" for n in range(300)) + "a300: x", "nest too deep"),
    "bytes": ("#" * (2**20 + 1), "over 1 MiB"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_a_config_over_a_limit_is_refused_within_a_cap_on_memory(read, kind):
    content, message = OVERSIZED[kind]
    tracemalloc.start()
    try:
        with pytest.raises(TokextError, match=rf"^invalid_config_file: .*{message}"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_overrides_have_the_same_limits():
    for override in ("a=" + "[" * 2000 + "]" * 2000, "a=[&a [*a]]", "a." * 2000 + "a=1"):
        with pytest.raises(TokextError, match=r"^invalid_override"):
            apply_overrides({}, [override])


def test_the_deepest_config_allowed_is_read_and_interpolated(read):
    assert "'x'" in str(read("a: x\nb: " + "{k: " * 48 + "'${a}'" + "}" * 48)["b"])


def test_references_resolve_as_omegaconf_alone_resolves_them(read, monkeypatch):
    monkeypatch.setenv("TOKEXT_TEST_VALUE", "a, 'b' }")
    data = {
        "name": "block",
        "block": {"list": ["x", "${name}"], "none": None, "near": "${.list[1]}"},
        "whole": "${block}",
        "computed": "${${name}.list.0} and ${ block.none }",
        "set": "${oc.env:TOKEXT_TEST_VALUE}",
        "unset": ["${oc.env:TOKEXT_TEST_UNSET,null}", "${oc.env:TOKEXT_TEST_UNSET, 'in ${name}, quoted'}"],
        "escaped": r"\${name} C:\\${name}",
    }
    assert read(yaml.safe_dump(data)) == OmegaConf.to_container(OmegaConf.create(data), resolve=True)


@pytest.mark.parametrize("value", ["${nowhere}", "${a", "${a.b}", "${oc.env:TOKEXT_TEST_UNSET}"])
def test_a_bad_reference_is_refused_by_its_key(read, value):
    with pytest.raises(TokextError, match=r"^invalid_config_file: .*c\.yaml, `a\.b`: "):
        read(f"a:\n  b: {value}")
