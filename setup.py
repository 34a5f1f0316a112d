"""Adds the top-level configs/ folder to the wheel, which setup.cfg cannot do beside `find:`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["es", "es.*"]), "es.configs"],
    package_dir={"es": "es", "es.configs": "configs"},
)
