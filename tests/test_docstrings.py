"""Every public callable has a NumPy-style docstring that is true, and the manual names it."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import get_args, get_type_hints

import numpy as np
import pytest

import pcr_backend as pcr
import pcr_backend.report
import pcr_backend.torch
from pcr_backend.rules import Rule

from .support import ROOT

MODULES = [pcr, pcr.rules, pcr_backend.report, pcr_backend.torch]
#: Classes that the library makes and users read. They document attributes, not a constructor.
RESULTS = {"Spectrum", "Report", "Retention", "Verdict", "Kmo", "Sphericity"}
RESULTS |= {"Diagnosis", "Rotation", "Summary"}
#: What the library's layers call on each other, and what PyTorch and skl2onnx call.
PLUMBING = {
    "onnx_converter",
    "onnx_shape_calculator",
    "verdict_on",
    "checked_verdict",
    "present",
    "bound",
    "through",
    "empty_sample",
    "extra_repr",
}
#: A rule's argument and its refusal, which docs/rules.md describes.
IN_THE_MANUAL = {"Decomposition", "NotApplicableError"}


def is_ours(function):
    return inspect.unwrap(function).__module__.startswith("pcr_backend")


def members(cls):
    """Yield a class's own public methods and properties. A rule's are documented once, on Rule."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        inherited = cls is not Rule and issubclass(cls, Rule) and hasattr(Rule, name)
        if inherited or name in PLUMBING or (name.startswith("_") and name != "__call__"):
            continue
        if isinstance(member, property):
            function = member.fget
        elif isinstance(member, cached_property):
            function = member.func
        elif isinstance(member, classmethod) or inspect.isfunction(member):
            function = member = getattr(cls, name)
        else:
            continue
        if is_ours(function):
            yield name, member


def public():
    for module in MODULES:
        for name in set(module.__all__) - IN_THE_MANUAL:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(thing) or inspect.isclass(thing):
                yield path, thing
            if inspect.isclass(thing):
                yield from ((f"{path}.{key}", member) for key, member in members(thing))


PUBLIC = dict(sorted(public(), key=lambda pair: pair[0]))
CALLABLES = [name for name, thing in PUBLIC.items() if callable(thing)]


def sections(thing):
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(section):
    """The names that a section describes, in order."""
    heads = re.findall(r"^[\w*][^:\n]*", section, re.MULTILINE)
    return [name.strip(" *") for head in heads for name in head.split(",")]


def test_the_search_finds_methods_properties_and_rules():
    names = ["PCA.transform", "PCR.spectrum_", "Report.warnings", "rules.Gcv", "torch.PCA.forward"]
    assert {f"pcr_backend.{name}" for name in names} <= PUBLIC.keys()


def test_everything_has_a_summary():
    assert [name for name, thing in PUBLIC.items() if not thing.__doc__] == []


@pytest.mark.parametrize("name", CALLABLES)
def test_the_parameters_and_the_result_are_documented(name):
    thing = PUBLIC[name]
    documented = sections(thing)
    if thing.__name__ in RESULTS:
        if is_dataclass(thing):
            assert entries(documented["Attributes"]) == [each.name for each in fields(thing)]
        return
    signature = inspect.signature(thing)
    parameters = [each for each in signature.parameters if each != "self"]
    assert entries(documented.get("Parameters", "")) == parameters
    if not inspect.isclass(thing):
        assert ("Returns" in documented) == (signature.return_annotation is not None)


@pytest.mark.parametrize("function", [pcr.retain, Rule.__call__])
def test_options_that_are_passed_on_are_those_of_spectrum(function):
    (options,) = get_args(get_type_hints(function)["options"])
    keywords = list(inspect.signature(pcr.spectrum).parameters)[1:]
    assert list(options.__annotations__) == keywords
    assert [name for name in keywords if f"``{name}``" not in function.__doc__] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.cpu_only
@pytest.mark.parametrize("name", CALLABLES)
def test_the_example_runs_and_shows_a_result(name, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    text, scope = sections(PUBLIC[name])["Examples"], {"np": np, "pcr": pcr, "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert any(example.want for example in test.examples)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


def test_the_api_page_lists_every_public_name():
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "api.md").read_text())
    listed = set(re.findall(r"\w+", " ".join(code)))
    names = {name.rpartition(".")[2] for name in PUBLIC}
    names |= {name for module in MODULES for name in module.__all__}
    assert names - listed - {"__call__"} == set()
