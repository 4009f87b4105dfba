"""For pytest. The same line goes wrong in two tests, with one between that is right."""

import cases
import pytest


def test_first_overrun():
    cases.overrun()


def test_correct():
    cases.correct()


@pytest.mark.xfail
def test_second_overrun():
    cases.overrun()


def test_suppressed():
    cases.race()
