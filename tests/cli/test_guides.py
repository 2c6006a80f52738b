import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = ["tables", "embeddings", "images", "text", "python", "routes", "vector-index"]


@pytest.mark.parametrize("guide", [f"{name}.md" for name in GUIDES])
def test_a_guide_prints_what_it_shows(kmrt, capsys, guide):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / guide).read_text(), re.DOTALL)
    assert {"text"} < {language for language, _ in blocks} <= {"python", "sh", "text"}
    Path("docs").symlink_to(DOCS)
    names, printed = {}, ""
    for language, block in blocks:
        if language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            program, *arguments = shlex.split(block.replace("\\\n", ""))
            assert program == "kmrt"
            printed = kmrt(*arguments).out
        else:
            assert without_times(printed) == without_times(block)


def without_times(text):
    return re.sub(r" in [\d. ms]+\.\n", "\n", text)
