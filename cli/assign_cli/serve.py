"""labelassign serve, and labelassign health."""

import dataclasses
import sys
from typing import Any

import click

from assign_server.settings import Settings, StartupError


def _option(setting: "dataclasses.Field[Any]") -> click.Option:
    kind, (low, high) = type(setting.default), setting.metadata["range"]
    ranges = {int: click.IntRange, float: click.FloatRange}
    return click.Option(
        [f"--{setting.name.replace('_', '-')}"],
        type=ranges[kind](low, high) if kind in ranges else kind,
        is_flag=kind is bool or None,
        default=setting.default,
        show_default=bool(setting.default),
        envvar=f"LABELASSIGN_{setting.name.upper()}",
        help=setting.metadata["help"],
    )


@click.command(params=[_option(setting) for setting in dataclasses.fields(Settings)])
def serve(**settings: Any) -> None:
    """Run the gRPC service.

    Each option is also a variable: --max-labels is LABELASSIGN_MAX_LABELS.
    """
    from assign_server.supervisor import serve

    try:
        sys.exit(serve(Settings(**settings)))
    except StartupError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.argument("address", default=Settings.listen)
def health(address: str) -> None:
    """Exit with 0 if the server at ADDRESS is serving. With TLS, ask its --health address."""
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            status = HealthStub(channel).Check(HealthCheckRequest(), timeout=2).status
        except grpc.RpcError as error:
            raise click.ClickException(f"no answer from {address}: {error.details()}") from None
    click.echo(HealthCheckResponse.ServingStatus.Name(status))
    sys.exit(status != HealthCheckResponse.SERVING)
