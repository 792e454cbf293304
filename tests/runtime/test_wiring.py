import sys

import pytest

from eventcone.runs.configuration import apply_settings
from eventcone.runtime import Config, Edge, Execution, build_graph, registry
from eventcone.runtime.describe import describe_stage
from eventcone_stages.contract import Run
from eventcone_stages.errors import UsageError
from runtime.fake_stages import FormatStage


def parse_graph(text, **settings):
    config = Config.from_text(text.replace("fake:", "runtime.fake_stages:"), "site.yaml")
    apply_settings(config, settings)
    return build_graph(config)


def get_error_lines(text, **settings):
    with pytest.raises(UsageError) as exc_info:
        parse_graph(text, **settings)
    return str(exc_info.value).splitlines()


BASE_CONFIG = """\
stages:
  n: {use: fake:CounterSource}
  word: {use: fake:FormatStage, in: n}
  long: {use: fake:RepeatStage, in: [n, word]}
"""


def test_inputs_match_ports_by_name_then_by_type():
    assert parse_graph(BASE_CONFIG).nodes["long"].edges == {"times": Edge("n"), "text": Edge("word")}
    graph = parse_graph(BASE_CONFIG + "  value: {use: fake:SumStage, in: n}\n  sum: {use: fake:SumStage, in: [n, value]}")
    assert graph.nodes["sum"].edges == {"value": Edge("value"), "before": Edge("n")}


def test_config_ignores_letter_case_and_list_brackets():
    config_text = "Stages:\n  N: {Use: fake:CounterSource}\n  Word: {USE: fake:FormatStage, In: {Value: n}}\n  LONG:\n"
    assert parse_graph(config_text + "    use: fake:RepeatStage\n    in: N, WORD") == parse_graph(BASE_CONFIG)


def test_all_config_errors_are_reported_together():
    text = """\
max_in_fligt: 4
stages:
  n: {use: fake:CounterSource, count: many}
  word:
    use: fake:FormatStage
    in: n
    modle: fancy
  a: {use: fake:SumStage, in: {value: word}}
  b: {use: fake:SumStage, in: {valeu: n}}
  c: {use: fake:SumStage, in: wrod}
  d: {use: fake:SumStage}
  e: {use: fake:SumStage, in: [n, f]}
  f: {use: fake:SumStage, in: e}
  g: {use: vidoe}
  h: {in: n}
  i: {use: fake:FormatStage, in: word}
  j: {use: fake:SumStage, in: [n, {from: j, delay: -1}]}
  k: {use: fake:CounterSource}
  l: {use: fake:SumStage, in: g}
  K: {use: fake:CounterSource}
"""
    assert get_error_lines(text) == [
        'site.yaml:1: unknown option "max_in_fligt"; did you mean "max_in_flight"?',
        'site.yaml:3: n: count: expected a whole number, not "many"',
        'site.yaml:7: word: unknown option "modle"; did you mean "model"?',
        'site.yaml:8: a: the port "value" accepts int, but "word" outputs str',
        'site.yaml:9: b: unknown port "valeu"; did you mean "value"?',
        'site.yaml:10: c: unknown stage "wrod"; did you mean "word"?',
        'site.yaml:11: d: no input for the port "value" (int); add it to "in:"',
        "site.yaml:12: e: the cycle e -> f -> e has no delay; write {from: f, delay: 2}",
        'site.yaml:14: g: unknown stage type "vidoe"; did you mean "video"?',
        'site.yaml:15: h: expected "use:" with the stage\'s type; `eventcone stages` lists them',
        'site.yaml:16: i: no free port accepts the str of "word"; its ports: value (int)',
        'site.yaml:17: j: in: delay: expected a number greater than or equal to 0, not "-1"',
        'site.yaml:20: "K" is given twice; the first is on line 18',
        'site.yaml:20: k: a graph has one source, which is "n"',
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", 'expected "stages:"'),
        ("stages: [a, b]", 'expected "stages:"'),
        ("stages: {a: {use: fake:HashStage}}", "no stage is a source"),
        ("stages: {a: {use: nowhere:Thing}}", "No module named 'nowhere'"),
        ("stages: {a: {use: pathlib:Path}}", "not a subclass"),
        ("stages: {a: {use: fake:TracedStage}}", "no process() method"),
        ("stages: {a.b: {use: fake:CounterSource}}", "letters, digits"),
        ("stages: {a: {use: fake:CounterSource, Use: fake:HashStage}}", '"use" is given twice'),
        (BASE_CONFIG + "  w: {use: fake:WriterStage, in: n}\n  x: {use: fake:SumStage, in: {value: w}}", '"w" outputs nothing'),
        pytest.param("stages:\n" + "".join(f"  s{i}: {{}}\n" for i in range(201)), "limit of 200", id="many"),
    ],
)
def test_invalid_structure_reports_one_error(text, expected_message):
    (message,) = get_error_lines(text)
    assert expected_message in message


def test_settings_are_converted_and_errors_name_the_set_flag():
    graph = parse_graph(BASE_CONFIG, **{"N.Count": "07", "word.model": "a: b # c", "max-in-flight": "2"})
    assert (graph.nodes["n"].stage.count, graph.nodes["word"].stage.model) == (7, "a: b # c")
    assert graph.settings.max_in_flight == 2
    assert get_error_lines(BASE_CONFIG, **{"wrod.model": "x", "n.count": "[1]"}) == [
        "--set n.count: n: count: expected a whole number, not a list of 1",
        '--set wrod.model: unknown stage "wrod"; did you mean "word"?',
    ]


def test_setting_does_not_modify_aliased_stage():
    text = "stages:\n  n: {use: fake:CounterSource}\n  a: &a {use: fake:FormatStage, in: n}\n  b: *a"
    vertices = parse_graph(text, **{"a.model": "x"}).nodes
    assert (vertices["a"].stage.model, vertices["b"].stage.model) == ("x", "plain")


def test_file_writers_are_removed_without_output_directory():
    graph = parse_graph(BASE_CONFIG + "  w: {use: fake:WriterStage, in: n}")
    assert list(graph.remove_file_writers().nodes) == ["n", "word", "long"]


def test_subgraph_keeps_delayed_upstream_stages():
    graph = parse_graph(
        BASE_CONFIG + "  a: {use: fake:SumStage, in: [n, {from: b, delay: 1}]}\n  b: {use: fake:SumStage, in: a}"
    )
    assert list(graph.extract_subgraph("a").nodes) == ["n", "a", "b"]


def test_third_party_stage_loads_from_entry_point_or_config_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    (dist_info := tmp_path / "site/toys-1.0.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: toys\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[eventcone.stages]\ntoy_numbers = runtime.fake_stages:CounterSource\n")
    (tmp_path / "beside_it.py").write_text(
        "from eventcone_stages.contract import Stage\n"
        "class Square(Stage):\n    def process(self, value):\n        return value**2\n"
    )
    (tmp_path / "site.yaml").write_text("stages: {n: {use: toy_numbers}, square: {use: beside_it:Square, in: n}}")
    registry.get_registered_stages.cache_clear()
    try:
        with Execution(build_graph(Config.from_file(tmp_path / "site.yaml")), Run()) as execution:
            assert [tick["square"] for tick in execution] == [0, 1, 4, 9, 16, None]
    finally:
        registry.get_registered_stages.cache_clear()


def test_mermaid_draws_delayed_edges_dotted():
    graph = parse_graph("stages:\n  n: {use: fake:CounterSource}\n  end: {use: fake:SumStage, in: [n, {from: end, delay: 2}]}")
    assert graph.to_mermaid().splitlines()[3:] == ["    s0 --> s1", '    s1 -. "delay 2" .-> s1']


def test_stage_description_lists_ports_and_options():
    assert describe_stage("spell", FormatStage).splitlines() == [
        "spell",
        "  Formats a number.",
        "  in:  value (int)",
        "  out: str",
        "  model: text = plain",
        "      The format name.",
    ]
