"""What a newcomer reads first: `--help`, and `train`'s summary."""

import os
import re
import shlex
import shutil

import click
import pytest

from patchpool.cli import listeners
from patchpool.cli.commands import patchpool
from patchpool.messages import percent


@pytest.mark.parametrize("name", patchpool.commands)
def test_help_lists_each_flag_once_and_each_command_in_full(cli, name):
    command = patchpool.commands[name]
    listed = re.findall(
        r"(?m)^  (?:-\w, )?(--[\w-]+)", cli(name, "--help").out.split("Options:")[1]
    )
    declared = [each.opts[-1] for each in command.params if isinstance(each, click.Option)]
    assert sorted(listed) == sorted([*declared, "--help"])
    assert re.search(rf"(?m)^  {name} +{re.escape(command.help.splitlines()[0])}$", cli("-h").out)


def test_help_gives_everyday_flags_first_and_the_method_last(cli):
    text = cli("train", "--help").out.split("Options:")[1]
    flags = ("--output", "--tags", "--group-from", "--threads", "The method", "--penalty")
    assert sorted(flags, key=text.index) == list(flags)
    assert cli("help", "train").out.endswith(text)


def test_a_rate_is_never_rounded_to_all_or_nothing():
    assert list(map(percent, (0, 1e-6, 1 - 1e-6, 1))) == ["0.0%", "0.01%", "99.99%", "100.0%"]


def test_a_device_that_is_given_as_a_model_is_named(cli):
    assert f"{os.devnull} is not a patchpool model" in cli("inspect", os.devnull).err


def test_the_summary_leads_with_accuracy_and_its_commands_can_be_pasted(
    cli, small, write_classes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_classes(data := tmp_path / "-Ann's $photos", per_class=12)
    for image in sorted((data / "rising").iterdir())[:2]:
        shutil.move(image, data / "across")
    reading = ["--exclude", "*_old.png", "--crop", 0, 0, 16, 16]
    told = cli("train", "-o", "my model.safetensors", *small, *reading, "--", data.name).out
    assert told.startswith("To expect on") and "Accuracy" in told.splitlines()[1]
    assert re.search(r"The weakest classes.*\n  \w+ .* caught \d+ of \d+", told)
    assert not re.search("λ|Atoms|Features", told)
    assert re.search("(?s)Atoms.*Features.*λ", cli("inspect", "my model.safetensors").out)
    commands = [shlex.split(line) for line in re.findall(r"(?m)^    patchpool (.*)", told)]
    assert [words[0] for words in commands] == ["predict", "explain", "review", "inspect"]
    assert commands[2][2:] == list(map(str, reading))
    assert [cli(*words).status for words in commands] == [0] * 4


@pytest.mark.parametrize("one_screen", [False, True])
def test_the_summary_holds_the_warnings_and_one_screen_shows_them_once(
    cli, small, train_set, tmp_path, monkeypatch, one_screen
):
    monkeypatch.setattr(listeners, "is_one_screen", lambda: one_screen)
    told = cli(
        "train", train_set, "-o", tmp_path / "m", *small, "--positive=rising", "--recall=.99"
    )
    assert "Warning: Too few images to confirm" in told.out
    assert ("Warning: Too few images to confirm" in told.err) != one_screen
    assert "patchpool threshold" in told.out
