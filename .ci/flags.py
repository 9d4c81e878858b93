"""A MkDocs hook that lists every flag on the command line's page, so that the search finds each."""

import argparse
from collections import defaultdict

from gpuirf._cli.parser import make_parser


def on_page_markdown(markdown, page, **_):
    if page.file.name != "command-line":
        return markdown
    page.meta["search"] = {"boost": 3}  # or a flag loses to any heading with one of its words
    [commands] = [a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    meanings = defaultdict(lambda: defaultdict(list))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            if action.option_strings and action.dest != "help":
                meanings[action.option_strings[0]][action.help or ""].append(f"`{command}`")
    lines = [markdown, "## Every flag"]
    for flag, own in sorted(meanings.items()):
        lines.append(f"#### `{flag}`")
        lines += [
            f"In {', '.join(names)}: {text.replace('%%', '%')}" for text, names in own.items()
        ]
    return "\n\n".join(lines)
