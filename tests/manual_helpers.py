"""Follows a page of the manual as a reader would.

A page's blocks are taken in order. Those of `sh` and `python` are run. One of `toml` that begins with `# NAME.toml` is
saved under that name. One of `text` shows what was printed since the blocks before it, where `...` stands for
anything and decimals may differ. A block after `<!-- not run: REASON -->` is only parsed.
"""

import io
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from helpers import command
from test_server import serving


class Block(NamedTuple):
    language: str
    text: str
    is_run: bool


def blocks(page):
    found = re.findall(r"(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [Block(language, text, not mark) for mark, language, text in found]


def shell_lines(text):
    return [line for line in text.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def _blurred(text):
    """Scores vary with the processor and the length of training, and a table's spaces with the scores."""
    return re.sub(r" +", " ", re.sub(r"\d+\.\d+(e-\d+)?", "#", text))


def missing_lines(shown, printed):
    printed = _blurred(printed)
    parts = (part.strip() for line in _blurred(shown).splitlines() for part in line.split("..."))
    return [part for part in parts if part not in printed]


class Reader(ExitStack):
    """Works in the current folder. `demo` is a folder that `margat demo` wrote, which is copied to save the time."""

    def __init__(self, demo):
        super().__init__()
        self.demo, self.names, self.ports = demo, {}, {}

    def follow(self, page):
        printed, was_checked = "", False
        for language, text, is_run in blocks(page):
            if not is_run:
                continue
            if language == "text":
                assert not missing_lines(text, printed), printed
                was_checked = True
            elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
                Path(name[1]).write_text(text, encoding="utf-8")
            elif language in ("sh", "python"):
                new = self._python(text) if language == "python" else "".join(map(self._shell, shell_lines(text)))
                printed, was_checked = new if was_checked else printed + new, False

    def _python(self, text):
        for shown, real in self.ports.items():
            text = text.replace(f":{shown}", f":{real}")
        with redirect_stdout(io.StringIO()) as out:
            exec(text, self.names)
        return out.getvalue()

    def _shell(self, line):
        match shlex.split(line, comments=True):
            case ["make", "demo"]:
                shutil.copytree(self.demo, "margat-demo")
            case ["make" | "pip" | "source", *_]:  # these install and test margat, which has been done
                pass
            case ["margat", "demo", "--out", folder]:
                shutil.copytree(self.demo, folder)
            case ["margat", "serve", run, "--port", port]:
                _, client = self.enter_context(serving(run))
                self.ports[port] = client.base_url.port
            case ["margat", *arguments]:
                result = command(*arguments)
                assert result.status == 0, (line, result.err)
                assert result.out, line
                if "--out" in arguments:
                    assert Path(arguments[arguments.index("--out") + 1]).stat().st_size, line
                return result.err + result.out
            case _:
                return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout
        return ""
