import tomllib
import traceback

import pytest

from streamer.errors import StreamerError
from streamer.settings import Settings
from streamer.settings.load import load_settings, preset_path

SECRET = "hunter2"


@pytest.fixture
def load(tmp_path):
    def load(toml=None, env=None, sets=(), flags=None):
        path = tmp_path / "streamer.toml"
        if toml is not None:
            path.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load_settings(None if toml is None else path, sets, flags, env or {})

    return load


def test_with_no_source_the_defaults_apply(load):
    assert load() == Settings()


def test_each_source_overrides_those_before_it(load):
    sources = {}
    for name, source, expected in [
        ("toml", "[detector]\nwarmup = 100", 100),
        ("env", {"STREAMER_DETECTOR__WARMUP": "200"}, 200),
        ("sets", ["detector.warmup=300"], 300),
        ("flags", {"detector.warmup": "400"}, 400),
    ]:
        sources[name] = source
        assert load(**sources).detector.warmup == expected


def test_sources_that_share_a_section_are_merged(load):
    settings = load("[detector]\nwarmup = 100", sets=["detector.false_alarm_rate=0.01"])
    assert (settings.detector.warmup, settings.detector.false_alarm_rate) == (100, 0.01)


@pytest.mark.parametrize(
    "named",
    [
        {"flags": {"preset": "zeek"}},
        {"env": {"STREAMER_PRESET": "zeek"}},
        {"toml": 'preset = "zeek"'},
    ],
)
def test_a_preset_applies_wherever_it_is_named(load, named):
    written = tomllib.loads(preset_path("zeek").read_text())
    assert load(**named) == Settings.model_validate(written | {"preset": "zeek"})


def test_a_file_overrides_a_preset_named_by_a_flag(load):
    settings = load('[input]\ntime = "mine"', flags={"preset": "zeek"})
    assert settings.input.time == "mine"
    assert settings.features


def test_the_ignore_flag_adds_to_the_list_in_the_file(load):
    settings = load('[input]\nignore = ["a"]', flags={"input.ignore": ("b", "c,d")})
    assert list(settings.input.ignore) == ["a", "b", "c,d"]


@pytest.mark.parametrize("text", ["a,b", " a , b ", '["a", "b"]', "['a','b']"])
def test_a_list_is_read_with_or_without_brackets(load, text):
    assert list(load(sets=[f"input.ignore={text}"]).input.ignore) == ["a", "b"]


@pytest.mark.parametrize("text", ["123", "true", "[a]", "{a", "a=b", "a,b"])
def test_a_text_setting_keeps_what_looks_like_another_type(load, text):
    assert load(sets=[f"input.time={text}"]).input.time == text


@pytest.mark.parametrize(
    "given",
    [
        {"sets": ["features.flow.Bytes.log=true"]},
        {"sets": ['features."flow.Bytes".log=true']},
        {"env": {"STREAMER_FEATURES__flow.Bytes__LOG": "1"}},
    ],
)
def test_a_feature_name_keeps_its_dots_and_case(load, given):
    assert load(**given).features["flow.Bytes"].log


@pytest.mark.parametrize(("text", "names"), [("2", ("0", "1")), ("x,y", ("x", "y"))])
def test_a_setting_that_takes_a_count_or_a_list_gets_either(load, text, names):
    assert load(sets=[f"input.columns={text}"]).input.column_names == names


def test_a_file_saved_on_windows_loads(load):
    assert load(b"\xef\xbb\xbf[detector]\r\nwarmup = 100\r\n").detector.warmup == 100


def test_an_empty_variable_counts_as_unset(load):
    assert load(env={"STREAMER_DETECTOR__WARMUP": ""}) == Settings()


@pytest.mark.parametrize("service", ["STREAMER", "STREAMER_HTTP", "STREAMER_KAFKA_BOOTSTRAP"])
def test_variables_that_kubernetes_injects_for_a_service_are_passed_over(load, service):
    injected = {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "9464",
        "SERVICE_PORT_METRICS": "9464",
        "PORT": "tcp://10.0.0.11:9464",
        "PORT_9464_TCP": "tcp://10.0.0.11:9464",
        "PORT_9464_TCP_PROTO": "tcp",
        "PORT_9464_TCP_PORT": "9464",
        "PORT_9464_TCP_ADDR": "10.0.0.11",
    }
    assert load(env={f"{service}_{name}": text for name, text in injected.items()}) == Settings()


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ({"toml": "[detector]\nwarmpu = 100"}, "detector.warmup"),
        ({"toml": "[detecter]\nwarmup = 100"}, "detector"),
        ({"toml": "warmup = 100"}, "detector.warmup"),
        ({"toml": "[window]\nwarmup = 100"}, "detector.warmup"),
        ({"toml": "[features.bytes]\nlogg = true"}, "features.bytes.log"),
        ({"sets": ["detector.false-alarm-rate=0.1"]}, "detector.false_alarm_rate"),
        ({"env": {"STREAMER_KAFKA__BROKER": "a:1"}}, "STREAMER_KAFKA__BROKERS"),
        ({"env": {"STREAMER_KAFKA_TOPIC": "a"}}, "STREAMER_KAFKA__TOPIC"),
        ({"env": {"STREAMER_BROKERS": "a:1"}}, "STREAMER_KAFKA__BROKERS"),
    ],
)
def test_an_unknown_setting_is_an_error_that_suggests_the_nearest(load, given, nearest):
    with pytest.raises(StreamerError, match=f"unknown setting .*did you mean {nearest}\\?$"):
        load(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "[detector]\nwarmup = 1"}, r"detector.warmup = 1 \(from .*streamer.toml\).*16"),
        ({"env": {"STREAMER_WINDOW__SPAN": "soon"}}, "from STREAMER_WINDOW__SPAN.*such as 500ms"),
        ({"sets": ["window.adapt_after=later"]}, "integer.*, or .*'never'"),
        ({"sets": ["detector.warmup"]}, "expected section.name=value"),
        ({"sets": ["input.ignore=[a, b]"]}, "write a list as"),
        ({"toml": "detector = 1"}, "should be a table"),
        ({"toml": "[detector\n"}, "not valid TOML.*line 1"),
        ({"toml": "# süd".encode("utf-16")}, "not UTF-8"),
    ],
)
def test_a_bad_value_gets_one_line_with_its_origin_and_cause(load, given, message):
    with pytest.raises(StreamerError, match=message) as caught:
        load(**given)
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(StreamerError, match=r"absent\.toml: No such file"):
        load_settings(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    "given",
    [
        {"toml": f'[kafka.security]\npasword = "{SECRET}"'},
        {"toml": f'[kafka.security]\npassword = ["{SECRET}"]'},
        {"toml": f"[kafka.security]\npassword = {SECRET}"},
        {"toml": f'[kafka.security]\npassword = "{SECRET}"\npassword_file = "absent"'},
        {"toml": f'[kafka]\nsecurity = "{SECRET}"'},
        {"sets": [f"input.registry.url=ftp://me:{SECRET}@registry"]},
        {"env": {"STREAMER_KAFKA__PASSWORD": SECRET}},
        {"sets": [f"kafka.security.password:{SECRET}"]},
        {"sets": [f"kafka.security.password {SECRET}=="]},
    ],
)
def test_an_error_about_a_secret_does_not_quote_it(load, given):
    with pytest.raises(StreamerError) as caught:
        load(**given)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
