"""`serve`: the daemon."""

import argparse
import asyncio
import sys

from nccl_exporter.cli import flags
from nccl_exporter.config.units import parse_address


def configure(parser: argparse.ArgumentParser) -> None:
    # structlog imports rich if it can, for a renderer that the daemon never uses.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    from nccl_exporter.system.logs import FORMATS, LEVELS

    add = parser.add_argument
    flags.add_config(parser, "every key is optional")
    add("--config.check", dest="check", action="store_true", help="check the config, and exit")
    add(
        "--web.listen-address",
        dest="listen",
        type=flags.parsed_by(parse_address),
        default=":9746",
        metavar="HOST:PORT",
        help="(%(default)s)",
    )
    add("--web.telemetry-path", dest="path", default="/metrics", help="(%(default)s)")
    add("--web.config.file", dest="web_config", metavar="FILE", help="TLS and basic auth")
    add("--log.level", dest="level", default="info", choices=LEVELS, help="(%(default)s)")
    add("--log.format", dest="format", default="logfmt", choices=FORMATS, help="(%(default)s)")


def run(args: argparse.Namespace) -> int:
    from nccl_exporter.daemon import service
    from nccl_exporter.daemon.daemon import Daemon
    from nccl_exporter.daemon.settings import load_settings
    from nccl_exporter.outputs.web.config import load_web_config
    from nccl_exporter.system.logs import configure_logging

    settings = load_settings(args.config_file)
    if args.check:
        load_web_config(args.web_config)
        print(f"{args.config_file or 'The default config'} is valid.")
        return 0
    configure_logging(args.level, args.format)

    async def serve() -> None:
        daemon = Daemon(settings, args.config_file)
        await service.serve(daemon, args.listen, args.path, args.web_config)

    asyncio.run(serve())
    return 0
