"""Fails the test whose kernels, or whose fixtures' kernels, had a finding."""

from collections.abc import Generator
from typing import Any

import pytest

from . import shim


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    report = (yield).get_result()
    errors = shim.new_errors()
    if not errors:
        return
    if report.failed:
        report.sections.append(("cudainstr", errors))
        return
    # A test that is expected to fail for another reason does not excuse a finding.
    vars(report).pop("wasxfail", None)
    report.outcome = "failed"
    report.longrepr = errors
