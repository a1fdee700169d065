"""The labelassign command. Each command imports its heavy libraries only when it runs."""

import click

from assign_cli.commands import anchors, assign, audit, explain, plot
from assign_cli.serve import health, serve


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="labelassign")
def main() -> None:
    """Label assignment for object detection."""


for _command in (assign, explain, plot, audit, anchors, serve, health):
    main.add_command(_command)
