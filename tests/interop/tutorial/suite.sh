# shellcheck shell=bash
# Runs the commands and programs of docs/tutorial.md and of the README's quick start, and compares their output with
# the output that those pages show. reader.py explains how a page marks its blocks.
#
#   tests/interop/run tutorial           the linters, and both pages
#   tests/interop/run tutorial format    formats these tests

# shellcheck source=tests/interop/tutorial/use.sh
source tests/interop/tutorial/use.sh
use_examples
lint_or_format_python tests/interop/tutorial "$@"

python tests/interop/tutorial/links.py
follow README.md "${scratch:?}/readme" --quick-start
follow docs/tutorial.md "$scratch/tutorial"

# The tutorial's programs import each other, so their directory is a source root.
shop=$scratch/tutorial
ruff=(--no-cache --quiet --config tests/interop/ruff.toml --config "src = ['$shop']" "$shop"/*.py)
ruff format --diff "${ruff[@]}"
ruff check "${ruff[@]}"
