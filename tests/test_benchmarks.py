import importlib
import pkgutil

import pytest

import benchmarks


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_it_keeps_up_with_the_packages_names(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__
