"""Flags, variables and TOML, and the manual's agreement with the code."""

import json
import re
import subprocess
import sys
from typing import get_args

import click
import jsonschema
import pytest
from click.testing import CliRunner

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.processing.messages import TYPES
from cmdrift_worker.processing.outputs import Cause
from cmdrift_worker.settings.options import build, with_settings
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import Driver, records, refusal
from tests.input.manual import DOCS, generated
from tests.input.writers import write


def settings_from(*arguments, **environment):
    @click.command()
    @with_settings(Settings)
    def command(chosen):
        return build(Settings, chosen)

    result = CliRunner().invoke(
        command,
        list(map(str, arguments)),
        env=environment,
        standalone_mode=False,
        catch_exceptions=False,
    )
    return result.return_value


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_a_flag_overrules_a_variable_which_overrules_the_file(tmp_path):
    text = 'window = 100\nseed = 1\nneighbors = 3\nscale = false\ndrop = ["a,b"]\ntopic = "other"'
    config = write(tmp_path / "c.toml", text)
    settings = settings_from(
        *("--window", 300, "--keep", "a,b", "--keep", "c"),
        CMDRIFT_CONFIG=str(config),
        CMDRIFT_WINDOW="200",
        CMDRIFT_SEED="2",
    )
    method = settings.method
    assert (method.window, method.seed, method.neighbors, method.scale) == (300, 2, 3, False)
    assert (settings.fields.keep, settings.fields.drop) == (("a", "b", "c"), ("a,b",))


def test_defaults_do_not_overrule_a_profile():
    assert settings_from() == Settings()
    method = settings_from("--profile", "paper", "--scale").method
    assert (method.learner, method.scale) == ("knn", True)


def test_a_secret_can_come_from_a_file(tmp_path):
    path = write(tmp_path / "secret", "hush\n")
    assert (
        settings_from(CMDRIFT_REGISTRY_PASSWORD_FILE=str(path)).registry.registry_password == "hush"
    )


@pytest.mark.parametrize(
    ("flags", "variables", "toml", "cause"),
    [
        (["--window", "5"], {}, "", "window must be a whole number from 20"),
        (["--warmup", "900"], {}, "", "warmup must not exceed window"),
        (["--detectors", "magic"], {}, "", "detectors must be among"),
        (["--learner", "Magic"], {}, "", "learner must be"),
        (["--learner", "tree", "--learner-params", '{"depth": 1}'], {}, "", "learner_params"),
        (["--encoding", "klingon"], {}, "", "encoding 'klingon' is unknown"),
        (["--registry-url", "localhost"], {}, "", "must start with http"),
        (["--registry-password", "hush"], {}, "", "CMDRIFT_REGISTRY_PASSWORD"),
        ([], {"CMDRIFT_WINDOW": "big"}, "", "CMDRIFT_WINDOW: 'big' is not a valid integer"),
        ([], {}, "window = 200.5", "not a valid integer"),
        ([], {}, "windwo = 200", "unknown setting, windwo. Did you mean window?"),
        ([], {}, "window 200", "as TOML"),
        ([], {}, "Window = 200", "Did you mean window?"),
        ([], {}, "window = 200".encode("utf-16"), "save it as UTF-8"),
        ([], {}, "[cmdrift]\nwindow = 200", "has a section, cmdrift"),
        ([], {}, "[features]\ndrop = ['a']", "has a section, features"),
        ([], {}, "[topic]\nwindow = 200", "has a section, topic"),
        ([], {}, "[learner_params]\nwindow = 200", "move window above the section"),
        ([], {}, "max-depth = 3\nmax_depth = 4", "both max-depth and max_depth"),
        ([], {}, "label = ['outcome']", "not a list"),
        ([], {}, "drop = [['a', 'b']]", "not a list"),
        ([], {}, "drop = [1.10]", "put it in quotes"),
        ([], {}, "registry_password = ['hush']", "not a list"),
        ([], {}, 'registry_ca_file = "C:\\temp\\new.pem"', "single quotes"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(flags, variables, toml, cause, tmp_path):
    flags = [*flags, "--config", write(tmp_path / "c.toml", toml), "--out", tmp_path]
    message = refusal("replay", "unread.csv", *flags, env=variables)
    assert cause in message and "hush" not in message


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cmdrift_worker", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "replay" in result.stdout and "click" in imported
    assert not imported & {"numpy", "numba", "faust", "confluent_kafka", "pyarrow", "rich"}


def test_the_manual_lists_the_settings_and_schemas_of_the_code():
    for path, text in generated().items():
        assert path.read_text("utf-8") == text, "run `python -m tests.input.manual`"


def test_the_manual_names_every_field_and_cause():
    messages, causes = ((DOCS / page).read_text("utf-8") for page in ("messages.md", "input.md"))
    fields = {name for kind in TYPES.values() for name in kind.__struct_fields__}
    assert {name for name in fields if f"`{name}`" not in messages} == set()
    assert {cause for cause in get_args(Cause) if f"`{cause}`" not in causes} == set()


def test_messages_fit_their_published_schemas():
    driver = Driver().send([b"junk", *records(600, flip_at=300)])
    kinds = ["events", "regions", "models", "dead_letters", "predictions"]
    for kind, name in zip(kinds, TYPES, strict=True):
        schema = json.loads((DOCS / "schemas" / f"{name}.json").read_bytes())
        message = next(m for m in driver.messages() if m.kind == kind and m.value)
        jsonschema.validate(json.loads(message.value), schema)


def test_the_python_examples_run():
    names = {}
    for code in examples("python.md", "python"):
        exec(code, names)
    assert names["test"].p_value < 0.01 and names["inside"].any()


def test_the_message_and_settings_examples_work(tmp_path):
    (plain, nested), (label,) = examples("input.md", "json"), examples("labels.md", "json")
    driver = Driver(warmup=1).send([plain.encode(), {"id": "p7", "x1": 0.9}, label.encode()])
    assert driver.counts == (3, 0, 0)
    settings = settings_from("--config", write(tmp_path / "a.toml", *examples("input.md", "toml")))
    found = Decoder(settings, 0).decode(Batch([0], [None], [nested.encode()], [None])).records
    assert (found.ids, found.labels) == (["o-1"], [False])
    config = write(tmp_path / "b.toml", *examples("configuration.md", "toml"))
    assert settings_from("--config", config).fields.drop == ("user_id", "debug.*")
