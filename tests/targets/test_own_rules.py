"""A target's own rules are on for it alone, whatever other rules are chosen."""

import pytest
from helpers import NETWORK

import eqsat
from eqsat import rules
from eqsat.cli import options
from eqsat.cli.arguments import parser

OWN = rules.owned_by("numpy")


@pytest.mark.parametrize("selection", [None, "fuse-transposes", "-winograd"])
def test_they_join_a_selection_for_their_target_only(selection):
    based = eqsat.custom_target("mine", base="numpy").base
    assert OWN and set(OWN) <= set(rules.select(selection, target=based))
    assert set(OWN).isdisjoint(rules.select(selection, target="portable"))


def test_an_empty_selection_stays_empty():
    assert rules.select([], target="numpy") == []


def test_a_flag_disables_one():
    flags = ["opt", str(NETWORK), "--target=numpy", f"--disable={OWN[0].name}"]
    given = options.search_options(parser().parse_args(flags))["rules"]
    names = {rule.name for rule in rules.select(given, target="numpy")}
    assert {rule.name for rule in OWN} - names == {OWN[0].name}
