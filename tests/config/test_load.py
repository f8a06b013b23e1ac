import contextlib
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nccl_exporter.config.load import load_config
from nccl_exporter.config.schema import Config
from nccl_exporter.config.token import read_token
from nccl_exporter.errors import UsageError

BAD = sorted(Path(__file__).with_name("bad").glob("*.yaml"))
SAMPLE = """\
node: gpü-a
schedule:
  interval: 5m
probes:
  big: {kind: p2p, sizes: [64MiB], floor: {pair: 40GB/s}}
peers:
  token_file: /token
  static:
    - gpu-b:9747
"""
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(content):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(file)

    file = tmp_path_factory.mktemp("config") / "saved"
    return save


@pytest.mark.parametrize("file", BAD, ids=lambda file: file.stem)
def test_a_bad_file_gets_the_one_message_that_its_first_line_expects(file):
    expected = file.read_text().split("\n")[0].removeprefix("# ")
    with pytest.raises(UsageError) as error:
        load_config(str(file))
    assert str(error.value).startswith(f"{file}{expected}")
    assert "\n" not in str(error.value)


def test_every_fault_is_listed_up_to_a_limit(saved):
    with pytest.raises(UsageError) as error:
        load_config(saved("".join(f"key{i}: 1\n" for i in range(25))))
    assert re.findall(r":(\d+): key", str(error.value)) == [str(line) for line in range(1, 11)]
    assert str(error.value).endswith("and 15 more")


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        f"\ufeff{SAMPLE}".encode("utf-16-be"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace("\n", "\t\n\t\n"),
        SAMPLE.replace("\n", "\t# why\n"),
        SAMPLE.replace(": ", ":\t"),
        SAMPLE.replace("- ", "-\t").replace("\n", "\n\t# why\n"),
        SAMPLE.rstrip(),
        f"---\n{SAMPLE}---\n",
    ],
    ids=lambda content: ascii(content[:24]),
)
def test_a_file_reads_the_same_however_it_was_saved(saved, content):
    config = load_config(saved(content))
    assert config == load_config(saved(SAMPLE))
    assert (config.node, config.schedule.interval) == ("gpü-a", 300)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_an_encoding_that_the_file_does_not_declare_is_named_as_the_cause(saved, encoding):
    with pytest.raises(UsageError, match=r":\d+: .*save the file as UTF-8"):
        load_config(saved(SAMPLE.encode(encoding)))


@pytest.mark.parametrize(
    "text", ["", "\ufeff", "# nothing\n", "---\n", "{}", "schedule:\nprobes:\nenv:\nzone: ~\n"]
)
def test_empty_files_and_sections_mean_the_defaults(saved, text):
    assert load_config(saved(text)) == load_config(None)


@pytest.mark.parametrize("word", ["007", "no", "1.10", "1e3", "0x1F", "12:30", "2024-01-02", "="])
def test_text_stays_as_it_was_typed(saved, word):
    config = load_config(saved(f"node: {word}\nzone: {word}\nenv:\n  X: {word}\n"))
    assert (config.node, config.leaf, config.env) == (word, word, {"X": word})


def test_numbers_are_decimal_and_switches_take_yaml_words(saved):
    config = load_config(saved("cpu_ranks: 010\nbusy: {partial: yes}\nzone: 'null'"))
    assert (config.cpu_ranks, config.busy.partial, config.leaf) == (10, True, "null")


def test_own_keys_win_over_merged_ones(saved):
    text = "probes:\n  a: &a {kind: p2p, sizes: [1M]}\n  b: {kind: broadcast, <<: *a}\n"
    probe = load_config(saved(text)).probes["b"]
    assert (probe.kind, probe.sizes) == ("broadcast", (1 << 20,))


def test_a_peer_list_of_a_large_cluster_is_within_the_limits(saved):
    peers = "".join(f"    - node-{i}.cluster.example:9747\n" for i in range(8192))
    assert len(load_config(saved(SAMPLE + peers)).peers.static) == 8193


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("zone: a\nnode: é".encode("cp1252"), ":2: this is not UTF-8 text; save the file as UTF-8"),
        ("zone: ééééééééé\nnode: \x1b\n\n", ":2: the character U\\+001B is not allowed"),
        ("#" * (2 << 20), "larger than the limit of 1048576 bytes"),
        ("[" * 100_000, "nesting is deeper than the limit"),
        (f"[&a {'x' * 50_000}{', *a' * 100}]", "with its aliases expanded"),
    ],
    ids=["cp1252", "escape", "large", "deep", "long-alias"],
)
def test_unreadable_content_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(UsageError, match=cause):
        load_config(saved(content))


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_a_path_that_is_no_file_is_named(tmp_path, name, cause):
    with pytest.raises(UsageError, match=f"{tmp_path / name}: cannot read the file: {cause}"):
        load_config(str(tmp_path / name))


@pytest.mark.parametrize("text", [TOKEN, f"token: {TOKEN}", f'env: {{KEY: "{TOKEN}}}'])
def test_errors_do_not_quote_a_secret(saved, text):
    with pytest.raises(UsageError) as error:
        load_config(saved(text))
    assert TOKEN not in str(error.value)


def test_the_node_name_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("NODE_NAME", "gpu-z")
    assert load_config(None).node == "gpu-z"
    monkeypatch.setenv("NODE_NAME", "z" * 300)
    with pytest.raises(UsageError, match="NODE_NAME: node: is too long"):
        load_config(None)


@pytest.mark.parametrize("text", ["", SAMPLE])
def test_a_dumped_config_loads_as_the_same_config(saved, text):
    config = load_config(saved(text))
    assert load_config(saved(yaml.safe_dump(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize(
    "content",
    [TOKEN, f"{TOKEN}\n", f" {TOKEN} \r\n\r\n", f"\ufeff{TOKEN}", f"{TOKEN}\r\n".encode("utf-16")],
)
def test_a_token_reads_the_same_however_it_was_saved(saved, content):
    assert read_token(saved(content)) == TOKEN.encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "has 0 characters"),
        (TOKEN[1:], "at least 16"),
        (f"{TOKEN}\n\n{TOKEN[1:]}", ":3: the token has 15 characters"),
        (f"{TOKEN}\n" * 3, "one token, or two"),
        (f"# the token of our cluster\n{TOKEN}", ":1: the file cannot have comments"),
        (f"{TOKEN}\t{TOKEN}", "printable"),
    ],
)
def test_a_bad_token_is_refused_without_being_shown(saved, content, cause):
    with pytest.raises(UsageError, match=cause) as error:
        read_token(saved(content))
    assert TOKEN[1:] not in str(error.value)


SCHEMA = Config.model_json_schema()
KEYS = sorted({k for model in [SCHEMA, *SCHEMA["$defs"].values()] for k in model["properties"]})
TREES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["p2p", "1m"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)
PIECES = [*"\t\n :-[]{},&*!|>'\"%#?\\\ufeff", "&a ", "*a", "<<: ", "!!", "---", "\\U", "%YAML 1."]


def loads_or_names_the_file(path):
    try:
        load_config(path)
    except UsageError as error:
        message = str(error)
    else:
        return
    assert message.startswith(path)
    assert len(message) < 10_000
    assert message.replace("\n", "").isprintable()


@given(st.binary(max_size=200))
def test_no_bytes_crash_the_readers(saved, content):
    loads_or_names_the_file(saved(content))
    with contextlib.suppress(UsageError):
        assert len(read_token(saved(content))) >= 16


@given(st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.sampled_from(PIECES)), max_size=6))
def test_no_slip_of_the_fingers_crashes_the_loader(saved, slips):
    text = SAMPLE
    for place, piece in slips:
        text = text[:place] + piece + text[place:]
    loads_or_names_the_file(saved(text))


@given(st.sampled_from(KEYS), TREES)
def test_no_value_under_any_key_crashes_the_loader(saved, key, tree):
    places = [{key: tree}, {"probes": {"a": {"kind": "p2p", key: tree}}}]
    for data in places + [{section: {key: tree}} for section in ("schedule", "peers", "busy")]:
        loads_or_names_the_file(saved(yaml.safe_dump(data)))


@pytest.mark.parametrize(
    ("text", "switches"),
    [("leaf-3", ("leaf-3",)), ("[leaf-3, pod-1]", ("leaf-3", "pod-1")), ("''", ()), ("[]", ())],
)
def test_a_zone_is_one_switch_or_a_list(saved, text, switches):
    assert load_config(saved(f"zone: {text}")).zone == switches


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[a, a]", "names a switch twice"), ("[a, b, c, d, e]", "at most 4"), ("[a, '']", "empty")],
)
def test_a_bad_list_of_switches_is_refused(saved, text, cause):
    with pytest.raises(UsageError, match=f":1.*zone.*{cause}"):
        load_config(saved(f"zone: {text}"))
