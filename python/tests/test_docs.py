"""The README and the docs: their code runs, their commands' flags exist, and their links lead somewhere."""

import functools
import os
import re
import shlex
import shutil
import sys
import textwrap

import pytest

from support import BIN, ROOT, blocks, reserve_port, run

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
COMMANDS = {folder.name for folder in (ROOT / "cmd").iterdir()} - {"internal", "libmooncake"}
# The block in gpu.md needs a GPU, so python/tests/gpu runs it.
PYTHON = [(page, code) for page in PAGES if page != "docs/gpu.md" for code in blocks(page, "python")]


@pytest.mark.parametrize(("page", "code"), PYTHON, ids=[page for page, _ in PYTHON])
def test_python_runs(page, code, master, tmp_path):
    run([sys.executable, "-c", code.replace("localhost:50051", master.address)], cwd=tmp_path)


def test_go_is_the_text_of_an_example_that_runs():
    [code] = (code for page in PAGES for code in blocks(page, "go"))
    assert textwrap.indent(code, "\t") in (ROOT / "client/example_test.go").read_text()


@functools.cache
def help_of(*words):
    return run([BIN / words[0], *words[1:], "--help"]).stdout


def test_commands_have_the_flags_that_the_docs_give_them():
    checked = 0
    for page in PAGES:
        for line in re.split(r"[\n|&]", "".join(blocks(page, "sh")).replace("\\\n", " ")):
            if line.split()[:1] and line.split()[0] in COMMANDS:
                command, *words = shlex.split(line, comments=True)
                named = [word for word in words[:1] if word.isalpha()]
                for flag in re.findall(r"--(\w+)", " ".join(words)):
                    assert re.search(rf"--{flag}\b", help_of(command, *named)), f"{page}: {line}"
                    checked += 1
    assert checked > 20


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("openssl")), reason="the recipe needs curl and openssl")
def test_the_tls_recipe_works_with_curl(tmp_path):
    make, use = (code for code in blocks("docs/security.md", "sh") if "key.pem" in code)
    with reserve_port() as rpc, reserve_port() as http:
        port = str(http.getsockname()[1])
        script = f"""{make}
            {BIN}/mooncake_master --rpc_address=127.0.0.1 --rpc_port={rpc.getsockname()[1]} --data_dir=data \\
                --metrics_host=127.0.0.1 --metrics_port={port} &
            trap 'kill $!; wait' EXIT
            until curl -sf http://127.0.0.1:{port}/ready; do kill -0 $!; sleep 0.1; done
            {use.replace("9003", port)}"""
        assert "Keys: 0" in run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"no_proxy": "*"}).stdout
    assert (tmp_path / "browser.p12").stat().st_size
