"""Help is written here as plain text, in groups and with examples.

Typer's own help has groups only through Rich, which doubles the time of `kmrt fit --help` to over 0.3 s of CPU. It also
prints each count's range, up to 2^64 - 1, in place of much of the text.
"""

from collections import defaultdict
from typing import Any

from typer import style
from typer.core import TyperCommand, TyperGroup

_MOST_USED = {"fit": ("k", "out", "scale", "columns", "keep", "effort")}  # these come first, before their own groups


def _write_sections(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    width = max(len(name) for rows in sections.values() for name, _ in rows)
    for title, rows in sections.items():
        with formatter.section(style(title, bold=True)):
            formatter.write_dl([(name.ljust(width), text) for name, text in rows])


def _parameter_sections(command: Any, context: Any) -> dict[str, list[tuple[str, str]]]:
    sections = defaultdict(list)
    first = _MOST_USED.get(command.name, ())
    places = {name: place for place, name in enumerate(("inputs", *first))} if first else {}
    for parameter in sorted(command.get_params(context), key=lambda each: places.get(each.name, len(places))):
        if parameter.hidden:
            continue
        if parameter.param_type_name == "argument":
            sections["Arguments"].append((_argument_name(parameter), parameter.help))
            continue
        names = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
        text = parameter.help or ""
        if not parameter.is_flag:
            names += f" {parameter.metavar or 'N'}"
            if parameter.required:
                text += " Required."
            elif parameter.default is not None:
                text += f" Default: {parameter.default}."
        title = "Most used" if parameter.name in first else parameter.rich_help_panel or "Options"
        sections[title].append((names, text))
    return sections


def _argument_name(parameter: Any) -> str:
    return f"{parameter.metavar}{'...' if parameter.nargs == -1 else ''}"


def _write_examples(formatter: Any, examples: str | None) -> None:
    with formatter.section(style("Examples", bold=True)):
        for line in (examples or "").splitlines():
            formatter.write(f"  {line}\n")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        needed: list[Any] = [parameter for parameter in self.params if parameter.required]
        return [
            *(
                _argument_name(each) if each.param_type_name == "argument" else f"{each.opts[0]} {each.metavar}"
                for each in needed
            ),
            "[OPTIONS]",
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, _parameter_sections(self, ctx))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, self.epilog)


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        command: Any
        for name, command in self.commands.items():
            sections[command.rich_help_panel].append((name, command.help.partition("\n\n")[0]))
        _write_sections(formatter, sections)
        _write_sections(formatter, _parameter_sections(self, ctx))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, self.epilog)
