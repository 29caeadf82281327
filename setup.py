"""Packaging. constraints.txt pins the versions that the tests ran with."""

import pathlib
import re

import setuptools

ROOT = pathlib.Path(__file__).parent
VERSION = re.search(r'__version__ = "(.+)"', (ROOT / "dqn_zoo_lite/__init__.py").read_text())[1]

setuptools.setup(
    name="dqn_zoo_lite",
    version=VERSION,
    description="DQN, Double DQN, Rainbow and their relatives on Atari, as pure JAX functions.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.12",
    packages=setuptools.find_packages(include=["dqn_zoo_lite*"]),
    package_data={"": ["data/*", "*.pyi"]},
    include_package_data=False,
    install_requires=[
        "absl-py>=2.1",
        "ale-py>=0.12.1",
        "beautifulsoup4>=4.13",
        "chex>=0.1.90",
        "dm-env>=1.6",
        "dm-haiku>=0.0.16",
        "filelock>=3.30",
        # Capped at the tested minor version: rlax imports distrax, which imports tfp-nightly, which
        # uses jax.core.pytype_aval_mappings. JAX has deprecated that name and will remove it.
        "jax>=0.11,<0.13",
        "lazy-loader>=0.4",
        "markdown-it-py>=3.0",
        "matplotlib>=3.9",
        "numpy>=2.0",
        "openpyxl>=3.1",
        "optax>=0.2.6",
        "pandas>=2.2",
        "pillow>=11.0",
        "psutil>=6.0",
        "pydantic>=2.10",
        "rich>=14.0",
        "rlax>=0.1.8",
        "scipy>=1.13",
        "tabulate>=0.9",
        "tensorboardX>=2.6.4",
        "zstandard>=0.23",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],  # For drivers before 580, and GPUs before Turing.
        "tpu": ["jax[tpu]"],
        "gym": ["gymnasium>=1.0"],
        "dask": ["distributed>=2025.1"],
        "play": ["pygame-ce>=2.5"],
        "test": ["dqn_zoo_lite[gym,dask,play]", "pytest>=8", "pytest-xdist>=3.6"],
        "lint": ["import-linter", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["dqn-zoo-lite = dqn_zoo_lite.cli:main"]},
)
